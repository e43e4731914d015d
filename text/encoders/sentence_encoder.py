"""A frozen sentence encoder: the mean of a row's last hidden states, at unit length."""

import json
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.torch
import torch

from gramshard.runtime.errors import GramshardError
from gramshard.runtime.ragged import Array, Ragged, group_by_length
from gramshard.schemas.settings import TextSettings
from gramshard.text.encoders import architectures, fork_safety  # noqa: F401
from gramshard.text.kernels.gather import gather_padded
from gramshard.text.tokenizers.hugging_face import HuggingFaceTokenizer, fetching

_LONGEST = 256  # pieces, which is what sentence encoders are usually trained on
_LONGEST_TEXT = 20 * _LONGEST  # characters, past which a text need not be tokenized
_DESCRIPTION = "description"  # a tensor of bytes: JSON with the config and the tokenizer


def fetch_encoder(name: str) -> tuple[bytes, int]:
    """Return a safetensors file that holds all of this encoder, and the width of its vectors."""
    rules = HuggingFaceTokenizer.create_rules(TextSettings(tokenizer=f"hf:{name}", lowercase=False))
    with fetching(name) as transformers, torch.random.fork_rng([]):
        found = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
        config = architectures.plain_config(transformers, found.to_dict())
        encoder = architectures.build_encoder(transformers, config)
        if missing := architectures.load_pretrained(transformers, encoder, name):
            raise GramshardError(
                f"{name} lacks weights that its encoder needs, such as {missing[0]}."
            )
    description = json.dumps({"config": config, "tokenizer": rules.model_dump()["definition"]})
    tensors = {key: x.clone().contiguous() for key, x in encoder.state_dict().items()}
    tensors[_DESCRIPTION] = torch.frombuffer(bytearray(description.encode()), dtype=torch.uint8)
    return safetensors.torch.save(tensors), encoder.config.hidden_size


class SentenceEncoder:
    """Turns texts into vectors on the CPU, from a file that `fetch_encoder` made."""

    def __init__(self, data: bytes) -> None:
        weights = safetensors.torch.load(data)
        description = json.loads(weights.pop(_DESCRIPTION).numpy().tobytes())
        with fetching("The sentence encoder") as transformers, torch.random.fork_rng([]):
            import tokenizers

            self._encoder = architectures.build_encoder(transformers, description["config"]).eval()
        self._encoder.load_state_dict(weights, assign=True)
        is_maskable = architectures.ignores_padding(self._encoder)
        self._states = architectures.padded_states if is_maskable else architectures.unpadded_states
        self._tokenizer: Any = tokenizers.Tokenizer.from_str(description["tokenizer"])
        self._tokenizer.enable_truncation(min(architectures.longest_row(self._encoder), _LONGEST))

    def __call__(self, texts: pa.StringArray, threads: int | None) -> Array:
        """Return the vectors as float16, which is how shards store them, shaped `[rows, width]`."""
        usual = torch.get_num_threads()
        torch.set_num_threads(threads or usual)
        try:
            return self._encode(texts)
        finally:
            torch.set_num_threads(usual)

    @torch.inference_mode()
    def _encode(self, texts: pa.StringArray) -> Array:
        vectors = np.zeros((len(texts), self._encoder.config.hidden_size), np.float16)
        pieces = self._pieces(texts)
        for rows in filter(len, group_by_length(pieces.lengths)):
            ids, lengths = map(torch.from_numpy, gather_padded(pieces, rows))
            lengths = lengths.clamp(min=1)
            states = self._states(self._encoder, ids, lengths)
            means = architectures.mean_state(states, lengths)
            vectors[rows] = torch.nn.functional.normalize(means).numpy()
        return vectors

    def _pieces(self, texts: pa.StringArray) -> Ragged:
        starts = [text[:_LONGEST_TEXT] for text in texts.to_pylist()]
        rows = [self._tokenizer.encode(text).ids for text in starts]
        return Ragged.from_arrow(pa.array(rows, pa.list_(pa.int32())))
