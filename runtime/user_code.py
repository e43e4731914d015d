"""A user's own function: shipping it to workers, and telling when it has changed."""

import inspect
import linecache
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple, Self

import xxhash

from gramshard.runtime.errors import UsageError, UserCodeError, require

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


class UserFunction(NamedTuple):
    """A function that travels inside a job's tasks. It is never written to a file."""

    name: str
    checksum: str  # of its source, and of the values that it refers to
    source: bytes  # a Python file, or a pickled function
    file: str | None  # where that file lay

    @classmethod
    def of(cls, given: str | Callable[..., Any], flag: str) -> Self:
        """Take `FILE.py:FUNCTION`, or a function, and check that it can be loaded."""
        if callable(given):
            name, digest = getattr(given, "__name__", type(given).__name__), xxhash.xxh3_64()
            for piece in _definition(given, set()):
                digest.update(piece)
            return cls(name, digest.hexdigest(), _pickled(given, flag), None)
        file, _, name = str(given).rpartition(":")
        require(file.endswith(".py") and name, f"{flag} must be FILE.py:FUNCTION, not {given}.")
        require(Path(file).is_file(), f"{file}: no such file. {flag} takes FILE.py:FUNCTION.")
        source = Path(file).read_bytes()
        checksum = xxhash.xxh3_64_hexdigest(source + name.encode())
        function = cls(f"{Path(file).name}:{name}", checksum, source, str(Path(file).resolve()))
        require(callable(_load(function)), f"{file} has no function {name}.")
        return function

    def __call__(self, argument: Any) -> Any:
        function = _load(self)
        with _showing_traceback(self.name):
            return function(argument)


@lru_cache(maxsize=4)
def _load(function: UserFunction) -> Any:
    with _showing_traceback(function.name):
        if function.file is None:
            import cloudpickle

            return cloudpickle.loads(function.source)
        # A worker on another machine has no such file, and tracebacks still need its lines.
        lines = function.source.decode(errors="replace").splitlines(keepends=True)
        linecache.cache[function.file] = (len(function.source), None, lines, function.file)
        sys.path.append(str(Path(function.file).parent))  # for the modules beside it
        module = ModuleType(f"gramshard_user_{function.checksum}")
        module.__file__, sys.modules[module.__name__] = function.file, module
        exec(compile(function.source, function.file, "exec"), vars(module))
        return getattr(module, function.name.rpartition(":")[2], None)


@contextmanager
def _showing_traceback(name: str) -> Iterator[None]:
    """Raise the user's error as ours, with its traceback from their first frame on."""
    try:
        yield
    except (Exception, SystemExit) as error:
        report = traceback.TracebackException.from_exception(error)
        del report.stack[:2]  # this function, and its caller
        raise UserCodeError(f"{name} failed.\n{''.join(report.format()).rstrip()}") from error


def _pickled(function: Callable[..., Any], flag: str) -> bytes:
    """Pickle a function by value, unless it is a library's, since workers may lack its module."""
    import cloudpickle

    module = inspect.getmodule(function.func if isinstance(function, partial) else function)
    is_own = module and _is_users(getattr(module, "__file__", None))
    if is_new := is_own and module.__name__ not in cloudpickle.list_registry_pickle_by_value():  # type: ignore[union-attr]
        cloudpickle.register_pickle_by_value(module)
    try:
        return bytes(cloudpickle.dumps(function))
    except Exception as error:
        raise UsageError(f"{flag} cannot be sent to the workers: {error}.") from error
    finally:
        if is_new:
            cloudpickle.unregister_pickle_by_value(module)


def _is_users(file: str | None) -> bool:
    return file is not None and not file.startswith(_LIBRARIES)


def _definition(value: Any, seen: set[int]) -> Iterator[bytes]:
    """Yield what determines a function's behaviour, in a form that is the same in every process.

    A pickle would not do: it holds file names and line numbers, and sets in the order of a hash.
    """
    parts: Any = ()
    if isinstance(value, FunctionType | type):
        is_own = _is_users(getattr(inspect.getmodule(value), "__file__", "<notebook>"))
        yield value.__qualname__.encode()
        if is_own and id(value) not in seen:
            seen.add(id(value))
            parts = _references(value)
    elif isinstance(value, CodeType):
        parts = value.co_code, value.co_consts, value.co_names
    elif isinstance(value, partial):
        parts = value.func, value.args, value.keywords
    elif isinstance(value, MethodType):
        parts = value.__func__, value.__self__
    elif isinstance(value, set | frozenset):
        yield from sorted(b"".join(_definition(item, seen)) for item in value)
    elif isinstance(value, dict | list | tuple):
        parts = value.items() if isinstance(value, dict) else value
    elif isinstance(value, ModuleType):
        yield value.__name__.encode()
    elif isinstance(value, str | bytes | int | float | None):
        yield repr(value).encode()
    elif _is_users(getattr(inspect.getmodule(type(value)), "__file__", None)):
        parts = type(value), getattr(value, "__dict__", None)
    else:
        import cloudpickle

        with suppress(Exception):  # `_pickled` reports it
            yield cloudpickle.dumps(value)
    for part in parts:
        yield b"(" + b"".join(_definition(part, seen)) + b")"


def _references(value: FunctionType | type) -> list[Any]:
    """Return a class's methods; or a function's code, defaults, closure and globals."""
    if isinstance(value, type):
        return [x for name, x in vars(value).items() if callable(x) or not name.startswith("_")]
    used = [value.__globals__[x] for x in _global_names(value.__code__) if x in value.__globals__]
    closure = [cell.cell_contents for cell in value.__closure__ or ()]
    return [value.__code__, value.__defaults__, value.__kwdefaults__, closure, used]


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in (constant for constant in code.co_consts if isinstance(constant, CodeType)):
        yield from _global_names(inner)
