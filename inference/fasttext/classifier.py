"""A classifier for the `.bin` and `.ftz` files that fastText writes."""

from collections.abc import Iterator, Sequence
from typing import BinaryIO, Self

import pyarrow as pa

from gramshard.inference.base_classifier import BaseClassifier
from gramshard.runtime.errors import GramshardError
from gramshard.runtime.ragged import Array
from gramshard.storage.paths import AnyPath


class FastTextClassifier(BaseClassifier):
    """A supervised model that fastText trained."""

    @classmethod
    def load(cls, path: AnyPath) -> Self:
        raise GramshardError(f"{path} cannot be read yet.")

    @classmethod
    def load_compact(cls, path: AnyPath) -> Self:
        raise NotImplementedError

    def save_compact(self, sink: BinaryIO) -> None:
        raise NotImplementedError

    def encode(self, fields: Sequence[pa.StringArray]) -> tuple[Array]:
        raise NotImplementedError

    def probabilities(self, means: Array) -> Iterator[Array]:
        raise NotImplementedError
