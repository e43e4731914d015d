"""The entry point. It registers the commands, and turns errors into a message and exit status."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from typing import Annotated, Any

import typer

from gramshard.cli import terminal
from gramshard.cli.commands import (
    build,
    evaluate,
    export,
    inspect,
    predict,
    score,
    serve,
    train,
    vectors,
)
from gramshard.cli.flags import VERBOSE, with_parameters
from gramshard.cli.missing_packages import explaining_missing_packages
from gramshard.cli.parsing import CommandGroup, StrictCommand
from gramshard.inference.imports import without_needless_imports
from gramshard.runtime.errors import GramshardError, UsageError, UserCodeError
from gramshard.runtime.tuning import tune_process
from gramshard.runtime.versions import installed_version
from gramshard.schemas.keywords import IN_SHELL

_COMMANDS: dict[str, Callable[..., None]] = {
    "run": train.run,
    "build": build.build,
    "inspect": inspect.inspect,
    "show": inspect.show,
    "verify": inspect.verify,
    "diff": inspect.diff,
    "train": train.train,
    "eval": evaluate.evaluate,
    "predict": predict.predict,
    "score": score.score,
    "serve": serve.serve,
    "export": export.export,
    "vectors": vectors.vectors,
}


def main() -> None:
    tune_process()
    terminal.open_standard_streams()
    app = typer.Typer(
        cls=CommandGroup,
        help="From labelled text to a served classifier, with every row accounted for.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_main_options)
    for name, command in _COMMANDS.items():
        app.command(name, cls=StrictCommand)(_as_command(command))
    app(_with_beam_options(sys.argv[1:]), prog_name="gramshard")


def _with_beam_options(words: list[str]) -> list[str]:
    """Turn each word after `--` into a `--beam-options` flag, so it is not read as a file name."""
    if words[:1] not in (["build"], ["run"], ["score"]) or "--" not in words:
        return words
    at = words.index("--")
    return [*words[:at], *(f"--beam-options={word}" for word in words[at + 1 :])]


def _print_version(wanted: bool) -> None:
    if wanted:
        terminal.say(f"gramshard {installed_version('gramshard')}")
        raise typer.Exit


def _main_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def _as_command(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--verbose`, and turn errors into one line and an exit status."""

    def run(verbose: bool, **given: Any) -> None:
        stderr_log = terminal.logging_to_stderr(verbose)
        with stderr_log, _reporting_errors(), _fast_imports(command, given):
            IN_SHELL.set(True)
            command(**given)
            sys.stdout.flush()

    in_own_context = functools.wraps(command)(lambda **x: copy_context().run(run, **x))
    return with_parameters(in_own_context, [VERBOSE])


def _fast_imports(command: object, arguments: dict[str, Any]) -> AbstractContextManager[None]:
    model = arguments.get("model") or ""
    has_user_code = (
        any(map(arguments.get, ("code", "beam_options", "transform"))) or ".py:" in model
    )
    if command in (predict.predict, evaluate.evaluate, score.score, vectors.vectors):
        return without_needless_imports(has_user_code, model, arguments["device"])
    return without_needless_imports(has_user_code)


@contextmanager
def _reporting_errors() -> Iterator[None]:
    try:
        with explaining_missing_packages():
            yield
    except BrokenPipeError:
        raise  # typer ends quietly, as `| head` expects
    except (GramshardError, OSError) as error:
        cause = "stdout cannot be written to: " if terminal.discard_unwritable_stdout() else ""
        lines = str(error).split("\n") if isinstance(error, UserCodeError) else [str(error)]
        for line in (f"Error: {cause}{lines[0]}", *lines[1:]):
            terminal.note(line, "red")
        raise typer.Exit(2 if isinstance(error, UsageError) else 1) from error
    except KeyboardInterrupt as error:
        terminal.note(str(error) or "Stopped. Run the same command to continue.")
        raise typer.Exit(130) from error
