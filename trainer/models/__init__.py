"""The models. Each is a subclass of `Model` in its own file, and is looked up by name."""

import importlib.util
import sys
from pathlib import Path

from gramshard.runtime.errors import UsageError
from gramshard.schemas.registry import MODELS, import_class
from gramshard.storage.files import checksum
from gramshard.trainer.models.base import Model


def model_class(name: str) -> type[Model]:
    """Return the class of a built-in model, or the one that `FILE.py:CLASS` names.

    The second form runs that file, so it must come from the user and never from a stored model.
    """
    if name in MODELS:
        found = import_class(MODELS[name].path)
    else:
        file, _, class_name = name.rpartition(":")
        found = getattr(_run_file(Path(file)), class_name, None)
    if not (isinstance(found, type) and issubclass(found, Model)):
        raise UsageError(f"{name} is not a subclass of gramshard.trainer.Model.")
    return found


def _run_file(path: Path) -> object:
    if not path.is_file():
        raise UsageError(f"{path}: no such file. Name a model as FILE.py:CLASS.")
    name = f"gramshard_model_{checksum(path.read_bytes())}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        if not (spec and spec.loader):
            raise UsageError(f"{path} is not a Python file. Name a model as FILE.py:CLASS.")
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
