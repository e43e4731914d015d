"""Objects in S3 and Google Cloud Storage, behind the part of `pathlib.Path` that gramshard uses."""

import configparser
import errno
import io
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from gramshard.runtime.errors import StorageError

SCHEMES = ("s3", "gs")
_S3_ATTEMPTS = 6  # with the SDK's growing pauses, about 15 s in all
_GCS_RETRY_TIME = timedelta(seconds=30)
_SECONDS_OF_SILENCE = 30.0  # before a call counts as dropped
_LARGEST_SINGLE_PUT = 8 * 2**20
_FIRST_READ, _LONGEST_READ = 2**20, 16 * 2**20


class _Facts(NamedTuple):
    is_folder: bool
    st_size: int


class ObjectPath:
    """Once listed or opened, an instance keeps what it learnt. Make another to look again."""

    def __init__(self, scheme: str, key: PurePosixPath, facts: _Facts | None = None) -> None:
        self._scheme, self._key, self._facts = scheme, key, facts  # the key begins with the bucket
        self._reader: _Reader | None = None

    def __str__(self) -> str:
        return f"{self._scheme}://{self._key}"

    def __repr__(self) -> str:
        return f"ObjectPath({self})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ObjectPath) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return ObjectPath, (self._scheme, self._key)

    def __truediv__(self, name: str) -> "ObjectPath":
        return ObjectPath(self._scheme, self._key / name)

    @property
    def name(self) -> str:
        return self._key.name

    @property
    def suffix(self) -> str:
        return self._key.suffix

    @property
    def parts(self) -> tuple[str, ...]:
        return self._key.parts

    @property
    def parent(self) -> "ObjectPath":
        """A bucket is its own parent."""
        return ObjectPath(self._scheme, self._key.parent if len(self.parts) > 1 else self._key)

    def resolve(self) -> "ObjectPath":
        return self

    def exists(self) -> bool:
        return self._look() is not None

    def is_dir(self) -> bool:
        return (facts := self._look()) is not None and facts.is_folder

    def is_file(self) -> bool:
        return (facts := self._look()) is not None and not facts.is_folder

    def stat(self) -> _Facts:
        if (facts := self._look()) is None:
            raise self._missing()
        return facts

    def etag(self) -> str:
        with self._calling() as store:
            metadata = store.open_input_file(str(self._key)).metadata()
        return str((metadata.get("ETag") or metadata["generation"]).decode())

    def iterdir(self) -> Iterator["ObjectPath"]:
        from pyarrow.fs import FileSelector

        # Unless it recurses, Arrow's GCS client leaves out the folders that have no marker object.
        selector = FileSelector(
            str(self._key), allow_not_found=True, recursive=self._scheme == "gs"
        )
        with self._calling() as store:
            found = store.get_file_info(selector)
        children = {}
        for info in found:
            name, *deeper = PurePosixPath(info.path).relative_to(self._key).parts or [""]
            children[name] = _Facts(True, 0) if deeper else _facts_of(info)
        return (
            ObjectPath(self._scheme, self._key / n, facts) for n, facts in children.items() if n
        )

    def open_ranges(self) -> Any:
        """An Arrow file, each read of which is one request."""
        with self._calling() as store:
            return store.open_input_file(str(self._key))

    def open(self, mode: str) -> io.BufferedReader:
        assert mode == "rb"
        if self._reader is None:  # telling a file's layout opens it many times
            self._reader = _Reader(self, self.open_ranges())
            self._facts = _Facts(False, self._reader.size)
        return io.BufferedReader(self._reader.rewound())

    def read_bytes(self) -> bytes:
        with explaining_store(self):
            return bytes(self.open_ranges().read())

    def put(self, data: Any) -> None:
        """The object appears whole or not at all."""

        def upload() -> None:
            with (
                self._calling(len(data) <= _LARGEST_SINGLE_PUT) as store,
                store.open_output_stream(str(self._key), compression=None) as sink,
            ):
                sink.write(data)

        # Arrow publishes whatever a stream holds when it is dropped, so Ctrl-C must not reach it.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(upload).result()

    def unlink(self, missing_ok: bool) -> None:
        assert missing_ok
        with suppress(FileNotFoundError), self._calling() as store:
            store.delete_file(str(self._key))

    def rmdir(self) -> None:
        if any(self.iterdir()):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), str(self))
        self.remove_tree()

    def remove_tree(self) -> None:
        if not self.is_dir():
            return
        for folder in filter(ObjectPath.is_dir, self.iterdir()):  # some stores keep empty ones
            folder.remove_tree()
        with suppress(FileNotFoundError), self._calling() as store:  # GCS misses its marker
            store.delete_dir(str(self._key))

    def _look(self) -> _Facts | None:
        if self._facts:
            return self._facts
        if self._scheme == "gs" and len(self.parts) == 1:
            return _Facts(True, 0)  # to ask takes `storage.buckets.get`, which object roles lack
        with self._calling() as store:
            return _facts_of(store.get_file_info(str(self._key)))

    def _missing(self) -> FileNotFoundError:
        return FileNotFoundError(errno.ENOENT, "No such object", str(self))

    @contextmanager
    def _calling(self, single_put: bool = True) -> Iterator[Any]:
        with explaining_store(self):
            yield _connect(self._scheme, self.parts[0], single_put, *_circumstances())


@contextmanager
def explaining_store(path: object) -> Iterator[None]:
    """The clients have retried by the time that they raise."""
    try:
        yield
    except OSError as error:
        if not isinstance(path, ObjectPath):
            raise
        if isinstance(error, FileNotFoundError):
            raise path._missing() from error
        raise StorageError(
            f"{path} cannot be reached. Check the bucket, the credentials and the endpoint. "
            f"({error})"
        ) from error


class _Reader(io.RawIOBase):
    """Fetches more at a time for as long as it is read in order."""

    def __init__(self, path: ObjectPath, source: Any, head: bytes | None = None) -> None:
        self.size: int = source.size()
        self._path, self._source = path, source
        self._head = self._fetch(0, _FIRST_READ) if head is None else head
        self._at, self._start, self._held = 0, 0, self._head

    def rewound(self) -> "_Reader":
        return _Reader(self._path, self._source, self._head)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self.size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        end = self._start + len(self._held)
        if not self._start <= self._at < end:
            ahead = min(2 * len(self._held), _LONGEST_READ) if self._at == end else _FIRST_READ
            self._start, self._held = self._at, self._fetch(self._at, max(ahead, len(buffer)))
        data = memoryview(self._held)[self._at - self._start :][: len(buffer)]
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

    def _fetch(self, offset: int, size: int) -> bytes:
        with explaining_store(self._path):
            return bytes(self._source.read_at(size, offset)) if offset < self.size else b""


def _facts_of(info: Any) -> _Facts | None:
    return None if info.type.name == "NotFound" else _Facts(not info.is_file, info.size or 0)


def _circumstances() -> tuple[int, tuple[tuple[str, str], ...]]:
    """A client serves neither a forked process nor other credentials."""
    cloud = ("AWS_", "GOOGLE_", "STORAGE_EMULATOR_")
    return os.getpid(), tuple((n, os.environ[n]) for n in os.environ if n.startswith(cloud))


@lru_cache(maxsize=32)
def _connect(scheme: str, bucket: str, single_put: bool, *_: object) -> Any:
    from pyarrow import fs

    if scheme == "gs":
        emulator = os.getenv("STORAGE_EMULATOR_HOST")
        url = (
            urlsplit(emulator if "://" in emulator else f"http://{emulator}") if emulator else None
        )
        local = url and {"anonymous": True, "scheme": url.scheme, "endpoint_override": url.netloc}
        return fs.GcsFileSystem(retry_time_limit=_GCS_RETRY_TIME, **(local or {}))
    endpoint = _s3_endpoint()
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=None if endpoint else fs.resolve_s3_region(bucket),
        retry_strategy=fs.AwsStandardS3RetryStrategy(_S3_ATTEMPTS),
        request_timeout=_SECONDS_OF_SILENCE,
        # Delayed, a multipart upload that fails to start would be closed as an empty object.
        allow_delayed_open=single_put,
    )


def _s3_endpoint() -> str | None:
    """Arrow finds credentials as the AWS command line does, but not the endpoint."""
    config = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error):
        config.read(Path(os.getenv("AWS_CONFIG_FILE", "~/.aws/config")).expanduser())
    profile = os.getenv("AWS_PROFILE", "default")
    section = profile if profile == "default" else f"profile {profile}"
    in_profile = config.get(section, "endpoint_url", fallback=None)
    return os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL") or in_profile
