"""`gramshard build`."""

from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from gramshard.cli import flags
from gramshard.cli.terminal import note, say_json, suggest
from gramshard.runtime.messages import counted
from gramshard.runtime.signals import sigterm_as_ctrl_c
from gramshard.schemas.settings import BUILD_GROUPS

if TYPE_CHECKING:
    from gramshard.pipelines import BuildSummary
    from gramshard.storage.paths import AnyPath


@flags.with_flags(*BUILD_GROUPS, common="text label valid test tokenizer workers")
def build(
    train: flags.TrainArgument,
    output: flags.OutputOption,
    recipe: flags.RecipeOption = None,
    overwrite: flags.OverwriteOption = False,
    json: flags.JsonOption = False,
    **given: Any,
) -> None:
    """Clean, tokenize and shard labelled text into a dataset."""
    from gramshard.storage.paths import as_path

    dataset = as_path(output)
    summary = build_dataset(train, dataset, recipe, overwrite, given)
    if json:
        say_json(asdict(summary))
    suggest("train", dataset, "-o", dataset.parent / "model" if dataset.name else "../model")


def build_dataset(
    train: list[str],
    output: "AnyPath",
    recipe: str | None,
    overwrite: bool,
    given: dict[str, Any],
    meanwhile: Callable[[], object] = lambda: None,
) -> "BuildSummary":
    """Build a dataset from the given flags, and print its summary.

    `meanwhile` is called on a thread, once this process is only waiting for its workers.
    """
    from gramshard.runtime.processes import early_pool

    keywords = flags.keywords_of(given, *BUILD_GROUPS)
    with sigterm_as_ctrl_c(), early_pool("gramshard.pipelines", meanwhile):
        from gramshard import pipelines
        from gramshard.cli.reports.summaries import describe_build

        summary = pipelines.build(
            train, output, recipe=recipe, overwrite=overwrite, progress=True, **keywords
        )
    if summary.up_to_date:
        note(f"{output} is already built from these inputs and settings. Nothing was done.")
    else:
        reused = f", reusing {counted(n, 'part')}" if (n := summary.parts_reused) else ""
        note(f"Built {output} in {summary.seconds:.1f} s{reused}.", "bold")
    for line in describe_build(output):
        note(f"  {line}")
    return summary
