"""The entry point: lists the commands, and turns their errors into one line and a status."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import typer

from gramshard.cli.commands import build as building
from gramshard.cli.commands import evaluate as evaluating
from gramshard.cli.commands import export as exporting
from gramshard.cli.commands import inspect as inspecting
from gramshard.cli.commands import predict as predicting
from gramshard.cli.commands import train as training
from gramshard.cli.commands import vectors
from gramshard.cli.strict_command import StrictCommand
from gramshard.cli.terminal import give_up_on_stdout, note, open_standard_streams
from gramshard.runtime.errors import GramshardError, UsageError
from gramshard.runtime.tuning import tune_process

_COMMANDS: dict[str, Callable[..., None]] = {
    "run": training.run,
    "build": building.build,
    "inspect": inspecting.inspect,
    "show": inspecting.show,
    "verify": inspecting.verify,
    "diff": inspecting.diff,
    "train": training.train,
    "eval": evaluating.evaluate,
    "predict": predicting.predict,
    "export": exporting.export,
    "vectors": vectors.vectors,
}


def main() -> None:
    tune_process()
    open_standard_streams()
    app = typer.Typer(
        help="From labelled text to a served classifier, with every row accounted for.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for name, command in _COMMANDS.items():
        app.command(name, cls=StrictCommand)(_reporting_errors(command))
    app(_with_beam_options(sys.argv[1:]), prog_name="gramshard")


def _with_beam_options(words: list[str]) -> list[str]:
    """The parser would take what follows `--` for more files."""
    if words[:1] not in (["build"], ["run"]) or "--" not in words:
        return words
    at = words.index("--")
    return [*words[:at], *(f"--beam-options={word}" for word in words[at + 1 :])]


def _reporting_errors(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def guarded(**arguments: Any) -> None:
        try:
            command(**arguments)
            sys.stdout.flush()
        except BrokenPipeError:
            raise  # typer ends quietly, as `| head` expects
        except (GramshardError, OSError) as error:
            is_lost = give_up_on_stdout()
            note(f"Error: {'stdout cannot be written to: ' * is_lost}{error}", "red")
            raise typer.Exit(2 if isinstance(error, UsageError) else 1) from error
        except KeyboardInterrupt as error:
            note(str(error) or "Stopped. Run the same command to continue.")
            raise typer.Exit(130) from error

    return guarded
