"""`gramshard score`."""

from dataclasses import asdict
from typing import Annotated, Any

import typer

from gramshard.cli import flags
from gramshard.cli.terminal import note, say_json, suggest
from gramshard.runtime.messages import counted
from gramshard.runtime.signals import sigterm_as_ctrl_c
from gramshard.schemas.settings import SCORE_GROUPS


@flags.with_flags(*SCORE_GROUPS, common="keep min_probability top text workers")
def score(
    model: flags.PredictorArgument,
    inputs: Annotated[
        list[str], typer.Argument(metavar="INPUT...", help="Files, folders or globs of rows.")
    ],
    output: flags.OutputOption,
    overwrite: flags.OverwriteOption = False,
    json: flags.JsonOption = False,
    code: flags.CodeOption = None,
    device: flags.DeviceOption = "auto",
    **given: Any,
) -> None:
    """Label every row of a corpus, and write the rows again, or only those that score well."""
    from gramshard.runtime.processes import early_pool

    keywords = flags.keywords_of(given, *SCORE_GROUPS)
    keywords |= {"code": code, "device": device}
    with sigterm_as_ctrl_c(), early_pool("gramshard.pipelines"):
        from gramshard import pipelines
        from gramshard.inspection.scores import describe_outcome, load_scores
        from gramshard.storage.paths import as_path

        done = pipelines.score(
            model, inputs, output, overwrite=overwrite, progress=True, **keywords
        )
    reused = f", reusing {done.files_reused:,}" if done.files_reused else ""
    files = counted(done.files, "file")
    note(f"Scored {files} into {output} in {done.seconds:.1f} s{reused}.", "bold")
    for line in describe_outcome(load_scores(as_path(output))):
        note(f"  {line}")
    if json:
        say_json(asdict(done))
    suggest("inspect", output)
