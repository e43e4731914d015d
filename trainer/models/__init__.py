"""The models, each one file behind `Model`, and how one is found by its name."""

import importlib.util
import sys
from pathlib import Path

from gramshard.runtime.errors import UsageError
from gramshard.schemas.registry import MODELS, import_class
from gramshard.storage.files import checksum
from gramshard.trainer.models.base import Model


def model_class(name: str) -> type[Model]:
    """`FILE.py:CLASS` runs that file, so it must come from the user and never from a model."""
    if name in MODELS:
        found = import_class(MODELS[name].path)
    else:
        file, _, class_name = name.rpartition(":")
        found = getattr(_run_file(Path(file)), class_name, None)
    if not (isinstance(found, type) and issubclass(found, Model)):
        raise UsageError(f"{name} is no subclass of gramshard.trainer.Model.")
    return found


def _run_file(path: Path) -> object:
    if not path.is_file():
        raise UsageError(f"{path}: no such file. Name a model as FILE.py:CLASS.")
    name = f"gramshard_model_{checksum(path.read_bytes())}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        if not (spec and spec.loader):
            raise UsageError(f"{path} is no Python file. Name a model as FILE.py:CLASS.")
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
