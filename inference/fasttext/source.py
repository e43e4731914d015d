"""Reading a binary file whose sizes cannot be trusted."""

import os
import struct
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike

from gramshard.runtime.errors import DamagedFileError
from gramshard.runtime.ragged import Array
from gramshard.storage.paths import AnyPath


class Source:
    """An open file. Every read is compared with the bytes that are left before it allocates."""

    def __init__(self, path: AnyPath, file: BinaryIO) -> None:
        self.path, self.file, self.size = path, file, file.seek(0, os.SEEK_END)
        file.seek(0)

    @property
    def left(self) -> int:
        return self.size - self.file.tell()

    def check(self, condition: object, problem: str) -> None:
        """Raise `DamagedFileError` with this problem unless the condition is true."""
        if not condition:
            raise DamagedFileError(
                f"{self.path} is cut off or damaged: {problem}. Copy or download it again."
            )

    def check_left(self, size: int, part: str) -> None:
        self.check(0 <= size <= self.left, f"it ends inside its {part}")

    def skip(self, size: int, part: str) -> int:
        """Move past `size` bytes, and return the offset at which they start."""
        self.check_left(size, part)
        return self.file.seek(size, os.SEEK_CUR) - size

    def array(self, dtype: DTypeLike, count: int, part: str) -> Array:
        size = count * np.dtype(dtype).itemsize
        self.check_left(size, part)
        data = self.file.read(size)
        self.check(len(data) == size, "it shrank while it was read")
        return np.frombuffer(data, dtype)

    def numbers(self, layout: str, part: str) -> tuple[Any, ...]:
        """Read little-endian numbers, whose `layout` is in the notation of `struct`."""
        packed = struct.Struct(f"<{layout}")
        return packed.unpack(self.array(np.uint8, packed.size, part).data)

    def flag(self, part: str) -> bool:
        (byte,) = self.numbers("B", part)
        self.check(byte <= 1, f"a flag of its {part} is neither 0 nor 1")
        return bool(byte)
