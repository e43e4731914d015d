"""The tokenizers. Each is a subclass of `base.Tokenizer`, listed in `schemas.registry`."""
