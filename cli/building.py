"""`gramshard build`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from gramshard.cli.flags import (
    BUILD_FLAGS,
    READ_FLAGS,
    JsonOption,
    OutputOption,
    OverwriteOption,
    RecipeOption,
    TrainArgument,
    keywords_of,
    with_flags,
)
from gramshard.cli.terminal import note, say_json, suggest
from gramshard.runtime.signals import sigterm_as_ctrl_c
from gramshard.schemas.wording import counted

if TYPE_CHECKING:
    from gramshard.pipelines import BuildSummary
    from gramshard.schemas.paths import AnyPath


@with_flags(READ_FLAGS, BUILD_FLAGS)
def build(
    train: TrainArgument,
    output: OutputOption,
    recipe: RecipeOption = None,
    overwrite: OverwriteOption = False,
    json: JsonOption = False,
    **flags: Any,
) -> None:
    """Clean, tokenize and shard labelled text into a dataset."""
    from gramshard.schemas.paths import as_path

    dataset = as_path(output)
    summary = build_dataset(train, dataset, recipe, overwrite, flags)
    if json:
        say_json(asdict(summary))
    suggest("train", dataset, "-o", dataset.parent / "model" if dataset.name else "../model")


def build_dataset(
    train: list[str], output: "AnyPath", recipe: str | None, overwrite: bool, flags: dict[str, Any]
) -> "BuildSummary":
    from gramshard import pipelines
    from gramshard.cli.reports import describe_build

    keywords = keywords_of(flags, READ_FLAGS, BUILD_FLAGS)
    with sigterm_as_ctrl_c():
        summary = pipelines.build(
            train, output, recipe=recipe, overwrite=overwrite, progress=True, **keywords
        )
    if summary.up_to_date:
        note(f"{output} is already built from these inputs and settings. Nothing was done.")
    else:
        reused = (
            f", reusing {counted(summary.parts_reused, 'part')}" if summary.parts_reused else ""
        )
        note(f"Built {output} in {summary.seconds:.1f} s{reused}.", "bold")
    for line in describe_build(output):
        note(f"  {line}")
    return summary
