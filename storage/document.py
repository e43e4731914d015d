"""The JSON file that makes a folder a dataset or a model. It carries its own checksum."""

import re
from typing import ClassVar, Self

from pydantic import ValidationError

from gramshard.runtime.errors import DamagedFileError, GramshardError
from gramshard.storage.files import StoredFile, Struct, atomic_file, checksum
from gramshard.storage.paths import AnyPath


def _with_checksum(body: bytes) -> bytes:
    """Prefix the body of a JSON object with its opening brace and a checksum of the body."""
    return b'{\n  "checksum": "%s",\n%s' % (checksum(body).encode(), body)


class Document(Struct):
    """The base class of the dataset and model manifests."""

    KIND: ClassVar[str]
    FILE_NAME: ClassVar[str]
    VERSION: ClassVar[int]

    format: str
    format_version: int  # the lowest version that a reader must support
    key: str  # a hash of the inputs and settings

    def files(self) -> list[StoredFile]:
        """Return every file that the document points to."""
        raise NotImplementedError

    @classmethod
    def exists_in(cls, root: AnyPath) -> bool:
        """Return whether `root` holds this kind of document, even a damaged or newer one."""
        path = root / cls.FILE_NAME
        if not path.is_file():
            return False
        with path.open("rb") as source:
            return f'"gramshard-{cls.KIND}"'.encode() in source.read(256)

    @classmethod
    def load(cls, root: AnyPath) -> Self:
        """Read the document in `root`, after checking its checksum and its format version."""
        path = root / cls.FILE_NAME
        if not path.is_file():
            cause = f"it holds no {cls.FILE_NAME}" if root.exists() else "it does not exist"
            raise GramshardError(f"{root} is not a gramshard {cls.KIND}: {cause}.")
        data = path.read_bytes()
        if data != _with_checksum(data.split(b"\n", 2)[-1]):
            raise DamagedFileError(
                f"{path} is damaged, or is not gramshard's: its checksum does not match."
            )
        version = re.search(rb'"format_version": (\d+)', data)
        if version and int(version[1]) > cls.VERSION:
            raise GramshardError(
                f"{root} has format version {int(version[1])}, and this gramshard reads up to "
                f"{cls.VERSION}. Upgrade gramshard."
            )
        try:
            return cls.model_validate_json(data)
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"]))
            raise DamagedFileError(f"{path} is damaged at {place}: {fault['msg']}.") from error

    def save(self, root: AnyPath) -> None:
        body = self.model_dump_json(indent=2).encode().removeprefix(b"{\n") + b"\n"
        with atomic_file(root / self.FILE_NAME, durable=True) as sink:
            sink.write(_with_checksum(body))
