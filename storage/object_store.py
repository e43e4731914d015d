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
_TIMEOUT_SECONDS = 30.0  # of silence, after which a request counts as dropped
_LARGEST_SINGLE_PUT = 8 * 2**20
_FIRST_READ, _LONGEST_READ = 2**20, 16 * 2**20


class _Stat(NamedTuple):
    """What is known about an object or a folder. `st_size` is named as in `os.stat_result`."""

    is_folder: bool
    st_size: int


class ObjectPath:
    """A path in object storage.

    Once listed or opened, an instance caches its type and size. Create a new one to see changes.
    """

    def __init__(self, scheme: str, key: PurePosixPath, stat: _Stat | None = None) -> None:
        self._scheme, self._key, self._stat = scheme, key, stat  # the key starts with the bucket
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
        """The enclosing folder. A bucket is its own parent."""
        return ObjectPath(self._scheme, self._key.parent if len(self.parts) > 1 else self._key)

    def resolve(self) -> "ObjectPath":
        return self

    def exists(self) -> bool:
        return self._look_up() is not None

    def is_dir(self) -> bool:
        return (stat := self._look_up()) is not None and stat.is_folder

    def is_file(self) -> bool:
        return (stat := self._look_up()) is not None and not stat.is_folder

    def stat(self) -> _Stat:
        if (stat := self._look_up()) is None:
            raise self._missing()
        return stat

    def etag(self) -> str:
        """Return a string that changes whenever the object is written."""
        with self._client() as store:
            metadata = store.open_input_file(str(self._key)).metadata()
        return str((metadata.get("ETag") or metadata["generation"]).decode())

    def iterdir(self) -> Iterator["ObjectPath"]:
        from pyarrow.fs import FileSelector

        # Unless it recurses, Arrow's GCS client leaves out the folders that have no marker object.
        recursive = self._scheme == "gs"
        selector = FileSelector(str(self._key), allow_not_found=True, recursive=recursive)
        with self._client() as store:
            found = store.get_file_info(selector)
        children = {}
        for info in found:
            if parts := PurePosixPath(info.path).relative_to(self._key).parts:
                stat = _Stat(True, 0) if len(parts) > 1 else _stat_of(info)
                children[parts[0]] = ObjectPath(self._scheme, self._key / parts[0], stat)
        return iter(children.values())

    def open_ranges(self) -> Any:
        """Open the object as an Arrow file, on which each read is one request."""
        with self._client() as store:
            return store.open_input_file(str(self._key))

    def open(self, mode: str) -> io.BufferedReader:
        assert mode == "rb"
        if self._reader is None:  # detecting a file's layout opens it many times
            self._reader = _Reader(self, self.open_ranges())
            self._stat = _Stat(False, self._reader.size)
        return io.BufferedReader(self._reader.rewound())

    def read_bytes(self) -> bytes:
        with storage_errors(self):
            return bytes(self.open_ranges().read())

    def put(self, data: Any) -> None:
        """Upload the data atomically."""

        def upload() -> None:
            with (
                self._client(len(data) <= _LARGEST_SINGLE_PUT) as store,
                store.open_output_stream(str(self._key), compression=None) as sink,
            ):
                sink.write(data)

        # Arrow publishes whatever a stream holds when it is dropped, so Ctrl-C must not reach it.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(upload).result()

    def unlink(self, missing_ok: bool) -> None:
        assert missing_ok
        with suppress(FileNotFoundError), self._client() as store:
            store.delete_file(str(self._key))

    def rmdir(self) -> None:
        if any(self.iterdir()):
            raise OSError(errno.ENOTEMPTY, os.strerror(errno.ENOTEMPTY), str(self))
        self.remove_tree()

    def remove_tree(self) -> None:
        if not self.is_dir():
            return
        for folder in filter(ObjectPath.is_dir, self.iterdir()):  # some stores keep empty folders
            folder.remove_tree()
        with suppress(FileNotFoundError), self._client() as store:  # GCS may have no marker
            store.delete_dir(str(self._key))

    def _look_up(self) -> _Stat | None:
        if self._stat:
            return self._stat
        if self._scheme == "gs" and len(self.parts) == 1:
            return _Stat(True, 0)  # asking needs `storage.buckets.get`, which object roles lack
        with self._client() as store:
            return _stat_of(store.get_file_info(str(self._key)))

    def _missing(self) -> FileNotFoundError:
        return FileNotFoundError(errno.ENOENT, "No such object", str(self))

    @contextmanager
    def _client(self, single_put: bool = True) -> Iterator[Any]:
        """Yield a cached client. A forked process, or a change of credentials, gets a new one."""
        cloud = ("AWS_", "GOOGLE_", "STORAGE_EMULATOR_")
        environment = tuple((n, os.environ[n]) for n in os.environ if n.startswith(cloud))
        with storage_errors(self):
            yield _connect(self._scheme, self.parts[0], single_put, os.getpid(), environment)


@contextmanager
def storage_errors(path: object) -> Iterator[None]:
    """Reword I/O errors if `path` is in object storage. The client has already retried by then."""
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
    """A seekable reader whose read-ahead grows for as long as it is read sequentially."""

    def __init__(self, path: ObjectPath, source: Any, head: bytes | None = None) -> None:
        self.size: int = source.size()
        self._path, self._source = path, source
        self._head = self._fetch(0, _FIRST_READ) if head is None else head
        self._at, self._start, self._window = 0, 0, self._head

    def rewound(self) -> "_Reader":
        """Return a new reader at offset 0, which reuses the first bytes already fetched."""
        return _Reader(self._path, self._source, self._head)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self.size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        end = self._start + len(self._window)
        if not self._start <= self._at < end:
            ahead = min(2 * len(self._window), _LONGEST_READ) if self._at == end else _FIRST_READ
            self._start, self._window = self._at, self._fetch(self._at, max(ahead, len(buffer)))
        data = memoryview(self._window)[self._at - self._start :][: len(buffer)]
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

    def _fetch(self, offset: int, size: int) -> bytes:
        with storage_errors(self._path):
            return bytes(self._source.read_at(size, offset)) if offset < self.size else b""


def _stat_of(info: Any) -> _Stat | None:
    return None if info.type.name == "NotFound" else _Stat(not info.is_file, info.size or 0)


@lru_cache(maxsize=32)
def _connect(scheme: str, bucket: str, single_put: bool, *_: object) -> Any:
    """Create a client. The unnamed arguments serve only as part of the cache key."""
    from pyarrow import fs

    if scheme == "gs":
        options = {}
        if emulator := os.getenv("STORAGE_EMULATOR_HOST"):
            url = urlsplit(emulator if "://" in emulator else f"http://{emulator}")
            options = {"anonymous": True, "scheme": url.scheme, "endpoint_override": url.netloc}
        return fs.GcsFileSystem(retry_time_limit=_GCS_RETRY_TIME, **options)
    endpoint = _s3_endpoint()
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=None if endpoint else fs.resolve_s3_region(bucket),
        retry_strategy=fs.AwsStandardS3RetryStrategy(_S3_ATTEMPTS),
        request_timeout=_TIMEOUT_SECONDS,
        # With a delayed open, a multipart upload that fails to start would leave an empty object.
        allow_delayed_open=single_put,
    )


def _s3_endpoint() -> str | None:
    """Return the endpoint that the AWS command line would use. Arrow finds only credentials."""
    config = configparser.RawConfigParser(strict=False)
    with suppress(configparser.Error):
        config.read(Path(os.getenv("AWS_CONFIG_FILE", "~/.aws/config")).expanduser())
    profile = os.getenv("AWS_PROFILE", "default")
    section = profile if profile == "default" else f"profile {profile}"
    in_profile = config.get(section, "endpoint_url", fallback=None)
    return os.getenv("AWS_ENDPOINT_URL_S3") or os.getenv("AWS_ENDPOINT_URL") or in_profile
