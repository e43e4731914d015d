"""Encoders of many families with random weights, which share one small BERT tokenizer."""

import torch
import transformers
from helpers import FILLER, TOPICS, build_directly, topic_rows, write_csv

WORDS = [word for topic in TOPICS.values() for word in topic] + FILLER + ["[", "]", "sep"]
PIECES = list(dict.fromkeys(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]))
_COMMON = {
    "vocab_size": len(PIECES),
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 48,
    "max_position_embeddings": 40,
    "pad_token_id": 0,
    "initializer_range": 0.2,  # so that a row's state depends visibly on its other positions
}
_MARKERS = {"bos_token_id": 2, "cls_token_id": 2, "eos_token_id": 3, "sep_token_id": 3}
FAMILIES = {
    "bert": {},
    "roberta": {"type_vocab_size": 1},
    "distilbert": {"hidden_dim": 48},
    "electra": {"embedding_size": 16},
    "albert": {"embedding_size": 16},
    "mpnet": {},
    # As in DeBERTa-v3, the last three keys are ones that the family's config does not declare.
    "deberta-v2": {
        "pooler_hidden_size": 32,
        "relative_attention": True,
        "pos_att_type": "p2c|c2p",
        "position_buckets": 8,
        "norm_rel_ebd": "layer_norm",
        "share_att_key": True,
    },
    "modernbert": {"local_attention": 4, **_MARKERS},
    "convbert": {"embedding_size": 32},  # its convolutions see the padding
}


def write_family(folder, family, **config):
    """Write an encoder and its tokenizer, and return its `--tokenizer`."""
    transformers.logging.disable_progress_bar()
    vocabulary = {piece: at for at, piece in enumerate(PIECES)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(
        family, **_COMMON | FAMILIES.get(family, {}) | config
    )
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    return f"hf:{folder}"


def build_family(folder, family, rows=None, header=("text", "label"), **settings):
    """Return a small dataset for a new encoder, which is in `folder / "encoder"`."""
    tokenizer = write_family(folder / "encoder", family)
    file = write_csv(folder / "train.csv", rows or topic_rows(48, longest=8), header)
    return build_directly(folder / "dataset", file, tokenizer=tokenizer, **settings)


def build_pairs(folder, family="bert", **settings):
    """Return a dataset of pairs, whose label is the topic of the first text."""
    firsts, seconds = topic_rows(48, longest=8), topic_rows(48, seed=1, longest=20)
    rows = [(a, seconds[at * 7 % 48][0], label) for at, (a, label) in enumerate(firsts)]
    columns = {"text": ["a", "b"], "label": "label", "pair": True}
    return build_family(folder, family, rows, ("a", "b", "label"), **columns, **settings)
