"""Build a Hugging Face encoder from a stored config, and run it so that padding has no effect."""

import inspect
import re
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gramshard.runtime.errors import GramshardError

# These families have BERT's own layers, under the same names.
_LIKE_BERT = ("bert", "roberta", "xlm-roberta", "camembert")
# These hand a four-dimensional mask to the attention as it is, and are known to ignore padding.
_PLAIN = (*_LIKE_BERT, "distilbert", "electra", "albert")
# One more layer of these can take a mean, or their stock classifier has that pooling.
EXPORTS_MEAN = (*_LIKE_BERT, "distilbert", "electra", "deberta-v2", "modernbert")
_ROUNDING = 2e-5  # of the largest state, which is far from 1 in some untrained encoders
_USUAL_LENGTH = 512  # for an encoder whose config sets no limit


def plain_config(transformers: Any, config: dict[str, Any]) -> dict[str, Any]:
    """Keep only an encoder's hyperparameters. Other keys can name code to download."""
    family = _encoder_family(transformers, config)
    own = transformers.AutoConfig.for_model(family).to_dict()
    common, nested = (
        transformers.PretrainedConfig(),
        transformers.CONFIG_MAPPING[family].sub_configs,
    )

    def is_kept(key: str, value: Any) -> bool:
        if key.startswith("_") or "implementation" in key or hasattr(common, key) or key in nested:
            return False
        # A family may read keys that it does not declare, as DeBERTa does. A word names no code.
        return key in own or bool(re.fullmatch(r"[\w|]+|-?[\d.e-]+", str(value)))

    kept = {key: config[key] for key in sorted(config) if is_kept(key, config[key])}
    kept.pop("transformers_version", None)
    return kept | {"model_type": family}


def _encoder_family(transformers: Any, config: dict[str, Any]) -> str:
    """Return the config's family, if it is a text encoder whose code is all in transformers."""
    family, names = str(config.get("model_type")), transformers.models.auto.modeling_auto
    classifiers = set(names.MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING_NAMES)
    encoders = classifiers - set(names.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
    encoders |= set(names.MODEL_FOR_MASKED_LM_MAPPING_NAMES)
    encoders -= set(names.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES)
    if family not in encoders or config.get("is_decoder"):
        raise GramshardError(
            f"This {family} model is not a text encoder. Decoders and encoder-decoders cannot be "
            "used. Build with the tokenizer of an encoder, such as BERT, RoBERTa or ModernBERT."
        )
    source = inspect.getsource(inspect.getmodule(_encoder_class(transformers, family)))  # type: ignore[arg-type]
    if re.search(r"(get|load)_kernel\(|AutoModel\.from_config\(|detectron2", source):
        raise GramshardError(
            f"A {family} encoder loads other code or models as it is built. Choose another encoder."
        )
    return family


def _encoder_class(transformers: Any, family: str) -> Any:
    found = transformers.MODEL_MAPPING[transformers.CONFIG_MAPPING[family]]
    return found[0] if isinstance(found, tuple | list) else found


def build_encoder(transformers: Any, stored: dict[str, Any]) -> Any:
    """Return an encoder with random weights, and without a pooler if it runs without one."""
    config = transformers.AutoConfig.for_model(**plain_config(transformers, stored))
    kind = _encoder_class(transformers, config.model_type)
    config.architectures = [kind.__name__]  # which chooses among a family's several classes
    attention = "sdpa" if kind._supports_sdpa else "eager"
    encoder = transformers.AutoModel.from_config(
        config, attn_implementation=attention, trust_remote_code=False
    )
    if "add_pooling_layer" in inspect.signature(kind).parameters:
        encoder.pooler = None
    return encoder


def load_pretrained(transformers: Any, encoder: Any, name: str) -> list[str]:
    """Give the encoder the weights of this model, and return the names of those that it lacks."""
    pretrained, report = transformers.AutoModel.from_pretrained(
        name,
        config=encoder.config,
        use_safetensors=True,
        output_loading_info=True,
        trust_remote_code=False,
    )
    weights, own = pretrained.state_dict(), encoder.state_dict().keys()
    encoder.load_state_dict({key: weights[key] for key in own})
    return sorted(own & report["missing_keys"])


def longest_row(encoder: Any) -> int:
    """Return the most pieces that the encoder reads."""
    positions = getattr(getattr(encoder, "embeddings", None), "position_embeddings", None)
    padding = getattr(positions, "padding_idx", None)  # as in RoBERTa, positions start after it
    limit: int = getattr(encoder.config, "max_position_embeddings", None) or _USUAL_LENGTH
    return limit - (0 if padding is None else max(padding + 1, 2))


def piece_mask(ids: Tensor, lengths: Tensor) -> Tensor:
    """Return whether each position holds a piece and not padding, shaped `[rows, positions]`."""
    return torch.arange(ids.shape[1], device=ids.device) < lengths[:, None]


def padded_states(
    encoder: Any, ids: Tensor, lengths: Tensor, segments: Tensor | None = None
) -> Tensor:
    """Return the last hidden states, shaped `[rows, positions, width]`, from one masked call."""
    mask = piece_mask(ids, lengths)
    # transformers reads a two-dimensional mask on the host, to see if it is all true.
    mask = mask[:, None, None, :] if encoder.config.model_type in _PLAIN else mask.long()
    more = {} if segments is None else {"token_type_ids": segments}
    states: Tensor = encoder(input_ids=ids, attention_mask=mask, **more).last_hidden_state
    return states


def unpadded_states(encoder: Any, ids: Tensor, lengths: Tensor, *segments: Tensor) -> Tensor:
    """Return the same from one call for each length, for an encoder that padding would affect."""
    parts, order = [], lengths.argsort(stable=True)
    shortest = getattr(encoder.config, "downsampling_rate", 1)  # CANINE pools this many positions
    for length in lengths.unique().tolist():
        rows, padding = lengths == length, (0, max(shortest - length, 0))
        own_ids, *own = (functional.pad(x[rows, :length], padding) for x in (ids, *segments))
        states = padded_states(encoder, own_ids, lengths[rows], *own)[:, :length]
        parts.append(functional.pad(states, (0, 0, 0, ids.shape[1] - length)))
    return torch.cat(parts)[order.argsort()]


def mean_state(states: Tensor, lengths: Tensor) -> Tensor:
    """Return the mean of each row's states, without those of its padding."""
    is_padding = ~piece_mask(states, lengths)[:, :, None]
    return states.masked_fill(is_padding, 0).sum(dim=1) / lengths[:, None]


def _probe() -> tuple[Tensor, Tensor]:
    """Return a row and its length. Its padding holds ordinary ids, whose embeddings are not 0."""
    return torch.arange(24)[None] % 3 + 3, torch.tensor([9])


@torch.no_grad()
def ignores_padding(encoder: Any) -> bool:
    """Return whether a mask hides padding, as it does not from convolutions or FNet's transform."""
    if encoder.config.model_type in _PLAIN:
        return True
    try:
        padded, alone = (x(encoder.eval(), *_probe()) for x in (padded_states, unpadded_states))
        return bool((padded - alone)[:, :9].abs().max() <= _ROUNDING * alone.abs().max())
    except Exception as error:  # each family fails in its own way, for lack of another input
        family = encoder.config.model_type
        raise GramshardError(f"A {family} encoder cannot run on text alone: {error}") from error


def freeze_unused(encoder: Any) -> None:
    """Freeze the parameters that text never reaches, for whose gradients DDP would wait."""
    if encoder.config.model_type not in _PLAIN:
        padded_states(encoder.eval(), *_probe()).sum().backward()
        for parameter in encoder.parameters():
            parameter.requires_grad_(parameter.grad is not None)
        encoder.zero_grad()


def has_bert_layers(encoder: Any) -> bool:
    return encoder.config.model_type in _LIKE_BERT


def first_state(
    encoder: Any, ids: Tensor, lengths: Tensor, segments: Tensor | None = None
) -> Tensor:
    """Return the last hidden state of the first position, for an encoder with BERT's layers.

    The last layer then needs only keys and values of the other positions: a sixth of its work.
    """
    mask = piece_mask(ids, lengths)[:, None, None, :]
    states = encoder.embeddings(input_ids=ids, token_type_ids=segments)
    *layers, last = encoder.encoder.layer
    for layer in layers:
        states = layer(states, mask)
    own, first = last.attention.self, states[:, :1]
    query, key, value = (
        x.unflatten(2, (own.num_attention_heads, -1)).transpose(1, 2)
        for x in (own.query(first), own.key(states), own.value(states))
    )
    dropout = own.dropout.p if own.training else 0.0
    mixed = functional.scaled_dot_product_attention(query, key, value, mask, dropout)
    attended = last.attention.output(mixed.transpose(1, 2).flatten(2), first)
    state: Tensor = last.feed_forward_chunk(attended)[:, 0]
    return state
