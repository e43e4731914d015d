"""`--encoder`: each row's vector from a frozen sentence encoder. Only using one imports torch."""

from collections.abc import Callable, Sequence

import pyarrow as pa

from gramshard.runtime.per_process import per_process
from gramshard.runtime.ragged import Array
from gramshard.text.cleaning import clean
from gramshard.text.tokenizers.hugging_face import fetching

ENCODER_FILE = "encoder.safetensors"


def download_encoder(setting: str) -> tuple[bytes, int]:
    """Return the encoder that `--encoder` names, as one file, and the width of its vectors."""
    name = setting.removeprefix("hf:")
    with fetching(name):
        from gramshard.text.encoders.sentence_encoder import fetch_encoder
    return fetch_encoder(name)


class SentenceVectors:
    """Computes the rows' vectors, the same way in a build and in serving."""

    def __init__(self, data: bytes, clean_mode: str) -> None:
        self._data, self._clean_mode = data, clean_mode

    def __call__(self, fields: Sequence[pa.StringArray], threads: int | None = None) -> Array:
        """Return float16 vectors shaped `[rows, width]`, for one array per text column."""
        return self._encoder(clean(fields, self._clean_mode), threads)

    @per_process
    def _encoder(self) -> Callable[[pa.StringArray, int | None], Array]:
        with fetching("The sentence encoder"):
            from gramshard.text.encoders.sentence_encoder import SentenceEncoder
        return SentenceEncoder(self._data)
