"""Opening a user's text file, plain or gzipped."""

import codecs
import gzip
import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from gramshard.schemas.errors import GramshardError

# Read as CSV, some of these would give rows of nonsense and no error.
_OTHER_FORMATS = {
    *(".json", ".jsonl", ".ndjson", ".parquet", ".arrow", ".feather", ".xlsx", ".xls", ".ods"),
    *(".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst"),
}


def suffix_of(path: Path) -> str:
    """The file's extension in lower case, without any `.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def check_readable(path: Path) -> None:
    if not path.exists():
        raise GramshardError(f"{path}: no such file.")
    if not path.is_file():
        kind = "a folder" if path.is_dir() else "a pipe or a device"
        raise GramshardError(f"{path} is {kind}. Name a CSV or TSV file.")
    if suffix_of(path) in _OTHER_FORMATS:
        raise GramshardError(
            f"{path}: {suffix_of(path)} files cannot be read. Save it as CSV or TSV, "
            "plain or gzipped."
        )


@contextmanager
def open_text(path: Path, encoding: str | None) -> Iterator[TextIO]:
    """The file's text, with every kind of line end read as a line feed."""
    check_readable(path)
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as raw:
            codec = _codec(raw.peek(4), encoding)
            with _explaining_encoding(str(path), codec):
                yield io.TextIOWrapper(raw, encoding=codec)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise GramshardError(f"{path} is cut off or is no gzip file: {error}.") from error


def arriving_lines(descriptor: int, encoding: str | None) -> Iterator[list[str]]:
    """A pipe's lines, in batches of those that have arrived, so that none waits for a later one."""
    bytes_decoder = codecs.getincrementaldecoder(encoding or "utf-8-sig")()
    decoder = io.IncrementalNewlineDecoder(bytes_decoder, translate=True)
    unfinished: list[str] = []
    with _explaining_encoding("The input", encoding):
        while data := os.read(descriptor, 2**20):
            first, *lines = decoder.decode(data).split("\n")
            unfinished.append(first)
            if lines:
                yield ["".join(unfinished), *lines[:-1]]
                unfinished = lines[-1:]
        if last := "".join(unfinished) + decoder.decode(b"", final=True):
            yield [last]


@contextmanager
def _explaining_encoding(name: str, encoding: str | None) -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise GramshardError(
            f"{name} is not {encoding or 'UTF-8'} text. Name its encoding, as in --encoding cp1252."
        ) from error


def _codec(start: bytes, encoding: str | None) -> str:
    if start.startswith(codecs.BOM_UTF8):
        return "utf-8-sig"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # Excel's "Unicode text"
        return encoding or "utf-16"
    return encoding or "UTF-8"
