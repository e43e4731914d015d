"""BERT and the encoders like it."""

from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from gramshard.inference.bags import mean_bags
from gramshard.runtime.errors import GramshardError, require
from gramshard.runtime.ragged import Ragged
from gramshard.schemas.dataset import Dataset
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.train_settings import TrainSettings
from gramshard.text.tokenizers.hugging_face import fetching
from gramshard.trainer.layers.heads import Head
from gramshard.trainer.layers.sparse_embedding import TensorBags
from gramshard.trainer.models.base import Model, Spec, Tensors

# In the last three families, position ids start at 2.
_FAMILIES = ("bert", "distilbert", "electra", "albert", "roberta", "xlm-roberta", "camembert")


class Bert(Model):
    """A pretrained encoder from Hugging Face, with a linear head on its first position."""

    SCALES_OVER_GPUS = True
    DEFAULTS: ClassVar[dict[str, Any]] = {
        "epochs": 2,
        "batch_size": 32,
        "optimizer": "adamw",
        "dim": None,
        "freeze": False,
    }

    @classmethod
    def defaults(cls, settings: TrainSettings, manifest: Manifest) -> dict[str, Any]:
        require(settings.dim is None, f"--model {settings.model} takes no --dim.")
        return cls.DEFAULTS | {"lr": 1e-3 if settings.freeze else 2e-5}

    @classmethod
    def configure(cls, dataset: Dataset) -> dict[str, Any]:
        name = str(dataset.manifest.settings.pretrained)
        with fetching(name) as transformers:
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            return _plain_config(transformers, config.to_dict())

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        assert spec.config
        self.rules = spec.rules
        with fetching("The encoder") as transformers, torch.no_grad():
            config = transformers.AutoConfig.for_model(**_plain_config(transformers, spec.config))
            self.encoder = transformers.AutoModel.from_config(config, attn_implementation="sdpa")
        self.encoder.pooler = None
        self.encoder.requires_grad_(not spec.settings.freeze)
        skipped = 2 if config.model_type in _FAMILIES[-3:] else 0
        self.longest = config.max_position_embeddings - skipped
        self.head = self._make_head(config.hidden_size)

    def _make_head(self, width: int) -> Head:
        return self.spec.head(width)

    def initialize(self, dataset: Dataset) -> list[str]:
        name = str(dataset.manifest.settings.pretrained)
        with fetching(name) as transformers:
            pretrained = transformers.AutoModel.from_pretrained(
                name, use_safetensors=True, trust_remote_code=False
            )
        pretrained.pooler = None
        self.encoder.load_state_dict(pretrained.state_dict())
        if self.spec.vocabulary.first_bigram > pretrained.config.vocab_size:
            raise GramshardError(f"The tokenizer of {name} has pieces that its encoder lacks.")
        if dataset.split("train").buckets[-1].max_length <= self.longest:
            return []
        return [f"the encoder reads no more than {self.longest} pieces of a row, in predict too"]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.encoder.train(mode and not self.spec.settings.freeze)  # no dropout when frozen
        return self

    @property
    def is_fixed(self) -> bool:
        return bool(self.spec.settings.freeze)

    def prepare(self, tokens: Ragged, bigrams: Ragged) -> Tensors:
        return super().prepare(self.truncate(tokens), bigrams)

    def truncate(self, tokens: Ragged) -> Ragged:
        """Truncate the rows to the encoder's maximum length, keeping their closing markers."""
        return tokens.truncate(self.longest, last_kept=self.rules.markers[1])

    def encode(self, *inputs: Tensor) -> Tensor:
        return self.states(*inputs)[:, 0]

    def embed_words(self, tokens: Ragged, subwords: Ragged) -> Tensor:
        """Return the mean of the input embeddings of each word's pieces."""
        before, after = self.rules.markers
        positions = np.arange(len(tokens.values)) - tokens.offsets[tokens.value_rows()]
        lengths = np.repeat(tokens.lengths, tokens.lengths)
        is_piece = (lengths == 1) | ((positions >= before) & (positions < lengths - after))
        bags = mean_bags(tokens.keep_values(is_piece))
        ids, weights, offsets = self.on_device(TensorBags.of(bags))
        table = self.encoder.get_input_embeddings().weight
        return embedding_bag(ids, table, offsets[:-1], mode="sum", per_sample_weights=weights)

    def states(self, ids: Tensor, lengths: Tensor) -> Tensor:
        """Return the encoder's last hidden states, shaped `[rows, positions, width]`."""
        is_piece = torch.arange(ids.shape[1], device=ids.device) < lengths[:, None]
        # transformers would read a two-dimensional mask on the host, to see if it is all true.
        mask = is_piece[:, None, None, :]
        states: Tensor = self.encoder(input_ids=ids, attention_mask=mask).last_hidden_state
        return states


def _plain_config(transformers: Any, config: dict[str, Any]) -> dict[str, Any]:
    """Keep only the family's own hyperparameters. Other keys can name code to download."""
    family = config.get("model_type")
    if family not in _FAMILIES:
        raise GramshardError(f"The encoder is a {family}, and not one of: {', '.join(_FAMILIES)}.")
    own = transformers.AutoConfig.for_model(family).to_dict().keys()
    common = transformers.PretrainedConfig().to_dict().keys()
    kept = {key: config[key] for key in sorted((own - common) & config.keys())}
    return kept | {"model_type": family}
