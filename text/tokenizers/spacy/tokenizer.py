"""`spacy:LANGUAGE`, and `characters`, which also splits Chinese, Japanese and Thai by character."""

import pyarrow as pa

from gramshard.runtime.ragged import Ragged
from gramshard.schemas.settings import TextSettings
from gramshard.schemas.tokenizer_rules import TokenizerRules
from gramshard.text.kernels.id_rows import expand
from gramshard.text.kernels.spans import Spans, byte_set
from gramshard.text.kernels.string_table import distinct_strings
from gramshard.text.scripts import chunks_of
from gramshard.text.tokenizers.base import Tokenizer
from gramshard.text.tokenizers.spacy.chunks import ChunkTokenizer
from gramshard.text.tokenizers.spacy.process import spacy_for
from gramshard.text.tokenizers.spacy.rules import SpacyRules, installed_rules

_NO_SPACE = byte_set(r"\S")


class SpacyTokenizer(Tokenizer):
    """A row's tokens are spaCy's tokens of each of its whitespace-separated chunks."""

    def __init__(self, settings: TextSettings, rules: TokenizerRules) -> None:
        super().__init__(settings, rules)
        own = SpacyRules.model_validate(rules.model_dump())
        self._tokenize_chunks = ChunkTokenizer(own, spacy_for(own))
        self._lone_characters, self.sentence_enders = own.lone_characters, own.sentence_enders
        # A subclass may split in its own way, and a chunk of Chinese seldom comes twice.
        self.splits_by_chunk = type(self) is SpacyTokenizer and not own.lone_characters

    @classmethod
    def create_rules(cls, settings: TextSettings) -> SpacyRules:
        return installed_rules(settings.tokenizer)

    def split(self, texts: pa.StringArray) -> tuple[pa.StringArray, Ragged]:
        if self._lone_characters:
            all_chunks, row_offsets = chunks_of(texts, self._lone_characters)
        else:
            all_chunks, row_offsets = Spans.of(texts).runs(_NO_SPACE)
        chunks, chunk_numbers = distinct_strings(all_chunks)
        tokens, chunk_offsets = self._tokenize_chunks(chunks)
        if self.settings.lowercase:
            tokens = tokens.lower()
        dictionary, positions = distinct_strings(tokens)
        ids = expand(Ragged(positions, chunk_offsets), Ragged(chunk_numbers, row_offsets))
        return dictionary.to_arrow(), ids
