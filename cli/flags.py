"""Flags that several commands share, and flags generated from the declared settings."""

import inspect
import re
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

import typer

from gramshard.runtime.errors import UsageError, flag_of
from gramshard.schemas import settings
from gramshard.schemas.recipes import recipe_names
from gramshard.schemas.setting_fields import Setting, Settings

_KEYWORD = inspect.Parameter.KEYWORD_ONLY
Command = TypeVar("Command", bound=Callable[..., None])

DatasetArgument = Annotated[str, typer.Argument(metavar="DATASET", help="A built dataset.")]
ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help="A trained model.")]
PredictorArgument = Annotated[
    str, typer.Argument(metavar="MODEL", help="A trained model, or fastText's .bin or .ftz file.")
]
TrainArgument = Annotated[
    list[str],
    typer.Argument(
        metavar="TRAIN...", help="Files, folders or globs of labelled text, or LABEL=FILE."
    ),
]
OutputOption = Annotated[
    str, typer.Option("-o", "--output", metavar="DIR", help="The folder to write.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
OverwriteOption = Annotated[
    bool, typer.Option("--overwrite", help="Replace an output made from other inputs or settings.")
]
HtmlOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="Write an HTML report with charts.")
]
CodeOption = Annotated[
    str | None, typer.Option(metavar="FILE.py:CLASS", help="The class of a custom model.")
]
_DEVICE_HELP = settings.SETTINGS["device"].description
DeviceOption = Annotated[str, typer.Option(metavar="NAME", help=_DEVICE_HELP)]
RecipeOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help=f"Preset settings: {', '.join(recipe_names())}."),
]
ThresholdOption = Annotated[
    float | None,
    typer.Option(metavar="P", help="Minimum confidence. A multi-label model has its own."),
]

_VERBOSE = typer.Option("--verbose", help="Log each stage and epoch.", rich_help_panel="Logging")
VERBOSE = inspect.Parameter(
    "verbose", _KEYWORD, default=False, annotation=Annotated[bool, _VERBOSE]
)
_LENGTH_FORMS = {
    "buckets": "auto, or increasing lengths such as 64,128,467",
    "char_ngrams": "auto, off, or two lengths such as 2,5",
}


def with_flags(*groups: type[Settings], common: str = "") -> Callable[[Command], Command]:
    """Give a command a flag for each of these settings, which it receives in its `**given`.

    `--help` lists the command's own options first, with the settings that `common` names.
    """
    flags = [
        _flag(each, None if each.name in common.split() else group.TITLE)
        for group in groups
        for each in group.declared()
    ]
    return lambda command: with_parameters(command, flags)


def with_parameters(command: Command, more: list[inspect.Parameter]) -> Command:
    """Replace a command's `**keywords` with `more`, in the signature that Typer reads."""
    own = inspect.signature(command).parameters.values()
    parameters = [*(each for each in own if each.kind != each.VAR_KEYWORD), *more]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


def keywords_of(flags: dict[str, Any], *groups: type[Settings]) -> dict[str, Any]:
    """Return the flags of these groups that were given, as keywords for the Python API."""
    names = [each.name for group in groups for each in group.declared()]
    keywords = {name: flags[name] for name in names if flags[name] is not None}
    for name in keywords.keys() & _LENGTH_FORMS.keys():
        keywords[name] = _parse_lengths(name, keywords[name])
    return keywords


def _flag(setting: Setting, panel: str | None) -> inspect.Parameter:
    kind: Any = next((x for x in (str, bool, int, float) if x in setting.types), str)
    kind = type(setting.choices[0]) if setting.choices else kind
    option = typer.Option(
        "/".join(filter(None, [setting.flag, setting.off])),
        metavar=setting.metavar,
        help=setting.description,
        rich_help_panel=panel,
        show_default=str(setting.default) if setting.default else False,
    )
    annotation = Annotated[(list[str] if setting.is_repeatable else kind) | None, option]  # type: ignore[valid-type]
    # The default is None, so that a flag that was given can be told from one that was not.
    return inspect.Parameter(setting.name, _KEYWORD, default=None, annotation=annotation)


def _parse_lengths(name: str, text: str) -> tuple[int, ...] | str | None:
    if (name, text) == ("char_ngrams", "off"):
        return text
    try:
        return None if text == "auto" else tuple(map(int, re.split("[,-]", text)))
    except ValueError as error:
        raise UsageError(f"{flag_of(name)} must be {_LENGTH_FORMS[name]}.") from error
