"""The dense and the product-quantized matrices of a fastText file, which are read in pieces."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gramshard.inference.fasttext.source import Source
from gramshard.runtime.ragged import Array

_CENTROIDS = 256  # for each subvector, so that a code is one byte
_PIECE_NUMBERS = 2**19


@dataclass(frozen=True)
class Quantizer:
    """A product quantizer, which stores each run of a vector's numbers as a centroid's number."""

    centroids: list[Array]  # for each subvector: [256, its width]

    def decode(self, codes: Array) -> Array:
        """Return the vectors of codes that have the shape [rows, subvectors]."""
        return np.hstack([x.take(codes[:, at], axis=0) for at, x in enumerate(self.centroids)])


@dataclass(frozen=True)
class StoredMatrix:
    """A matrix whose sizes have been checked, and whose numbers are still in the file."""

    source: Source
    name: str
    rows: int
    columns: int
    offset: int
    quantizer: Quantizer | None = None
    norms: Array | None = None  # with `-qnorm`, each row's length, as [rows, 1]

    def pieces(self) -> Iterator[tuple[slice, Array]]:
        """Yield consecutive ranges of rows with their numbers, as float32 [rows, columns]."""
        self.source.file.seek(self.offset)
        size = max(1, _PIECE_NUMBERS // self.columns)
        for start in range(0, self.rows, size):
            rows = slice(start, min(start + size, self.rows))
            piece = self._read(rows.stop - start)
            yield rows, piece if self.norms is None else piece * self.norms[rows]

    def _read(self, rows: int) -> Array:
        if self.quantizer is None:
            return self.source.array("<f4", rows * self.columns, self.name).reshape(rows, -1)
        codes = self.source.array(np.uint8, rows * len(self.quantizer.centroids), self.name)
        return self.quantizer.decode(codes.reshape(rows, -1))


def locate_matrix(
    source: Source, name: str, shape: tuple[int, int], is_quantized: bool
) -> StoredMatrix:
    """Check that a matrix of this shape comes next in the file, and move past it."""
    has_norms = is_quantized and source.flag(name)
    rows, columns = source.numbers("qq", name)
    source.check(
        (rows, columns) == shape,
        f"its {name} is {rows:,} by {columns:,}, and should be {shape[0]:,} by {shape[1]:,}",
    )
    if not is_quantized:
        return StoredMatrix(source, name, rows, columns, source.skip(4 * rows * columns, name))
    (codes,) = source.numbers("i", name)
    offset = source.skip(codes, name)
    quantizer, norms = _read_quantizer(source, name, columns), None
    source.check(codes == rows * len(quantizer.centroids), f"its {name} has the wrong code count")
    if has_norms:
        norm_codes = source.array(np.uint8, rows, name)
        norms = _read_quantizer(source, name, 1).decode(norm_codes[:, None])
    return StoredMatrix(source, name, rows, columns, offset, quantizer, norms)


def _read_quantizer(source: Source, name: str, columns: int) -> Quantizer:
    total, subvectors, width, last_width = source.numbers("4i", name)
    is_whole = total == columns == (subvectors - 1) * width + last_width
    source.check(
        is_whole and subvectors > 0 and 0 < last_width <= width,
        f"the quantizer of its {name} has impossible sizes",
    )
    numbers, step = source.array("<f4", _CENTROIDS * columns, name), _CENTROIDS * width
    return Quantizer(
        [numbers[at : at + step].reshape(_CENTROIDS, -1) for at in range(0, len(numbers), step)]
    )
