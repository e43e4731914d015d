"""Published recipes. Each is a TOML file of settings, which the user's own settings override."""

import tomllib
from importlib.resources import files
from typing import Any

from gramshard.runtime.errors import require_choice


def recipe_names() -> list[str]:
    names = (file.name for file in files(__name__).iterdir())
    return sorted(name.removesuffix(".toml") for name in names if name.endswith(".toml"))


def with_recipe(name: str | None, step: str, given: dict[str, Any]) -> dict[str, Any]:
    """Return the recipe's keywords for `step` ("build" or "train"), overridden by `given`."""
    if name is None:
        return given
    require_choice("--recipe", name, recipe_names())
    recipe = tomllib.loads(files(__name__).joinpath(f"{name}.toml").read_text(encoding="utf-8"))
    return dict(recipe[step]) | given
