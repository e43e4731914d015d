"""How a setting is declared. Its flag, its checks and its documentation follow from that."""

from collections.abc import Sequence
from dataclasses import Field, asdict, dataclass, field, fields
from numbers import Real
from os import PathLike
from types import UnionType
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeVar, Union, get_args, get_origin

from gramshard.runtime.errors import flag_of, require, require_at_least, require_choice

T = TypeVar("T")
PathName = str | PathLike[str]


class Setting(NamedTuple):
    """One declared setting."""

    name: str
    default: Any
    types: tuple[Any, ...]  # the members of its annotation's union
    help: str
    metavar: str | None
    off: str | None
    bounds: tuple[float, float | None] | None
    optional: bool

    @classmethod
    def of(cls, declared: Field[Any]) -> Self:
        is_union = get_origin(declared.type) in (Union, UnionType)
        types = get_args(declared.type) if is_union else (declared.type,)
        return cls(declared.name, declared.default, types, *declared.metadata["setting"])

    @property
    def choices(self) -> Sequence[Any]:
        return [x for kind in self.types if get_origin(kind) is Literal for x in get_args(kind)]

    @property
    def flag(self) -> str:
        return flag_of(self.name)

    @property
    def is_repeatable(self) -> bool:
        return any(get_origin(x) is Sequence and x != Sequence[int] for x in self.types)

    @property
    def description(self) -> str:
        choices = f" One of {', '.join(map(str, self.choices))}." if self.choices else ""
        return self.help + choices + (" Repeatable." if self.is_repeatable else "")

    def check(self, value: Any) -> None:
        """Raise `UsageError` unless the value is among the choices and within the bounds."""
        if value is None and self.default is None:
            return
        if self.choices:
            require_choice(self.flag, value, self.choices)
        if self.bounds:
            least, most = self.bounds
            require(isinstance(value, Real), f"{self.flag} must be a number, not {value!r}.")
            if most is not None:
                require(least <= value <= most, f"{self.flag} must be from {least} to {most:,}.")
            require_at_least(self.flag, value, least)


def setting(
    default: T,
    metavar: str | None,
    help: str,
    *,
    off: str | None = None,
    least: float | None = None,
    most: float | None = None,
    optional: bool = False,
) -> T:
    """Declare a field of a `Settings` class. A `Literal` annotation gives its choices.

    `metavar` stands for the value in `--help`, and is None for a switch, whose opposite flag is
    `off`. An `optional` setting counts towards keys and fingerprints only when it is not at its
    default. Every new setting must be optional, so that stored outputs keep their keys.
    """
    bounds = None if least is None else (least, most)
    return field(default=default, metadata={"setting": (help, metavar, off, bounds, optional)})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A group of settings, which are checked against their declarations on construction."""

    TITLE: ClassVar[str]  # its heading, in `--help` and in the docs

    def __post_init__(self) -> None:
        for each in self.declared():
            each.check(getattr(self, each.name))

    @classmethod
    def declared(cls) -> list[Setting]:
        return list(map(Setting.of, fields(cls)))

    @classmethod
    def take_from(cls, keywords: dict[str, Any]) -> Self:
        """Build the group from the keywords that belong to it, and ignore the others."""
        return cls(**{x.name: keywords[x.name] for x in fields(cls) if x.name in keywords})

    def identity(self) -> dict[str, Any]:
        """Return the values that count towards keys and fingerprints."""
        values = asdict(self)
        unused = {x.name for x in self.declared() if x.optional and values[x.name] == x.default}
        return {name: value for name, value in values.items() if name not in unused}

    def _normalize(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)
