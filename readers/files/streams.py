"""Open a user's file as bytes, as text or as lines, whatever its compression."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import PurePath
from typing import Any, BinaryIO, NamedTuple, TextIO

import pyarrow as pa

from gramshard.readers.limits import MAX_ROW_CHARS, row_too_long
from gramshard.runtime.errors import AmbiguousError, GramshardError
from gramshard.storage.paths import AnyPath

COMPRESSED_SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd")


class Compression(NamedTuple):
    """A compression format. Compressed pieces may be concatenated, and then read as one file."""

    magic: bytes  # a pattern for a file's first bytes
    open: Callable[[BinaryIO], Any]
    compress: Callable[[bytes], bytes]


def _open_zstd(raw: BinaryIO) -> Any:
    return io.BufferedReader(pa.CompressedInputStream(raw, "zstd"))


_COMPRESSIONS = [
    # Level 2 takes a quarter of the default's time, for English text that ends up 12% larger.
    Compression(rb"\x1f\x8b", gzip.open, partial(zlib.compress, level=2, wbits=31)),
    Compression(rb"BZh[1-9](1AY|\x17rE)", bz2.open, bz2.compress),
    Compression(rb"\xfd7zXZ", lzma.open, partial(lzma.compress, preset=1)),
    Compression(rb"\x28\xb5\x2f\xfd", _open_zstd, partial(pa.compress, codec="zstd", asbytes=True)),
]
_HALF_EMOJI = re.compile(rb"\xf0\x9f[\x80-\xbf]?|\xed[\xa0-\xbf][\x80-\xbf]")


def suffix_of(path: AnyPath) -> str:
    """Return the file's extension in lower case, ignoring any compression suffix."""
    name = PurePath(path.name.lower())
    return (name.with_suffix("") if name.suffix in COMPRESSED_SUFFIXES else name).suffix


@contextmanager
def open_raw(path: AnyPath) -> Iterator[io.BufferedReader]:
    """Open the file's bytes without decompressing them."""
    if not path.is_file():
        cause = "it is not a regular file" if path.exists() else "no such file"
        raise GramshardError(f"{path}: {cause}.")
    with path.open("rb") as raw:
        yield raw


def compression_of(raw: io.BufferedReader) -> Compression | None:
    """Detect it by content, as names mislead: pandas writes plain Parquet as `.parquet.gz`."""
    return next((each for each in _COMPRESSIONS if re.match(each.magic, raw.peek(8))), None)


@contextmanager
def open_bytes(path: AnyPath) -> Iterator[io.BufferedReader]:
    """Open the file as a stream of decompressed bytes."""
    with open_raw(path) as raw:
        compression = compression_of(raw)
        if compression is None:
            yield raw
            return
        try:
            yield compression.open(raw)
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            raise GramshardError(f"{path} is cut off or damaged: {error}.") from error


@contextmanager
def open_seekable(path: AnyPath) -> Iterator[BinaryIO]:
    """Open the file for random access, which formats with an index at the end need.

    A compressed file is first decompressed to a temporary file.
    """
    with open_raw(path) as raw:
        if compression_of(raw) is None:
            yield raw
            return
    with open_bytes(path) as source, tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(source, copy)
        copy.seek(0)
        yield copy


@contextmanager
def open_text(
    path: AnyPath, encoding: str | None, excerpt: bytes | None = None
) -> Iterator[TextIO]:
    """Open the file, or an excerpt of it, as text. Every line ending is read as a line feed."""
    with open_bytes(path) if excerpt is None else io.BufferedReader(io.BytesIO(excerpt)) as source:
        codec = codec_of(source.peek(4), encoding)
        with _explaining_encoding(str(path), codec):
            yield io.TextIOWrapper(source, codec, errors="gramshard.half_emoji")


def numbered_lines(
    path: AnyPath, encoding: str | None, excerpt: bytes | None = None
) -> Iterator[tuple[int, str]]:
    """Yield each line's number, counted from 1, and its text without the line ending."""
    with open_text(path, encoding, excerpt) as source:
        for number, line in enumerate(iter(lambda: source.readline(MAX_ROW_CHARS + 2), ""), 1):
            if len(line) > MAX_ROW_CHARS + 1:
                raise row_too_long(path, line)
            yield number, line.removesuffix("\n").removeprefix("\ufeff")


def stream_line_batches(descriptor: int, encoding: str | None) -> Iterator[list[str]]:
    """Yield a pipe's lines in batches as they arrive, so that no line waits for a later one."""
    data = os.read(descriptor, 2**20)
    codec = codec_of(data, encoding)
    bytes_decoder = codecs.getincrementaldecoder(codec)("gramshard.half_emoji")
    decoder = io.IncrementalNewlineDecoder(bytes_decoder, translate=True)
    unfinished = io.StringIO(newline="")
    with _explaining_encoding("The input", codec):
        while data:
            *lines, rest = decoder.decode(data).split("\n")
            if lines:
                yield [unfinished.getvalue() + lines[0], *lines[1:]]
                unfinished = io.StringIO(newline="")
            unfinished.write(rest)
            if unfinished.tell() > MAX_ROW_CHARS:
                raise row_too_long("The input", unfinished.getvalue())
            data = os.read(descriptor, 2**20)
        if last := unfinished.getvalue() + decoder.decode(b"", final=True):
            yield [last]


def codec_of(start: bytes, encoding: str | None) -> str:
    """Return the codec that a byte order mark indicates, or else `encoding`, or else UTF-8."""
    boms = {
        "utf-8-sig": (codecs.BOM_UTF8,),
        "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
        "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),  # Excel's "Unicode text"
    }
    return next((name for name in boms if start.startswith(boms[name])), encoding or "UTF-8")


@contextmanager
def _explaining_encoding(name: str, codec: str) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise AmbiguousError(
            f"{name} is not {codec.removesuffix('-sig')} text. "
            "Name its encoding, as in --encoding cp1252.",
            encoding="latin-1",  # it decodes any bytes, so detection can continue
        ) from error


def _skip_half_emoji(error: UnicodeError) -> tuple[str, int]:
    """Decode a truncated emoji as a space.

    A column's length limit can split an emoji, so one does not indicate a different encoding.
    """
    assert isinstance(error, UnicodeDecodeError)
    if error.encoding == "utf-8" and (half := _HALF_EMOJI.match(error.object, error.start)):
        return " ", half.end()
    if error.encoding.startswith("utf-16") and error.reason.startswith("illegal"):
        return " ", error.start + 2
    raise error


codecs.register_error("gramshard.half_emoji", _skip_half_emoji)
