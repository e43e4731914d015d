"""What `build` and `score` share in starting a job: its runner, its workers and its transform."""

import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from gramshard.pipelines.engine.runners import Runner
from gramshard.runtime.errors import UsageError, require
from gramshard.runtime.threads import usable_cores
from gramshard.runtime.versions import installed_version
from gramshard.schemas.settings import RunnerSettings
from gramshard.storage.object_store import ObjectPath
from gramshard.storage.paths import AnyPath, StrPath, as_path

Files = StrPath | Sequence[StrPath]
_INPUT_BYTES_PER_WORKER = 2**19  # below this, starting another worker costs more than it saves


def as_names(files: Files) -> list[StrPath]:
    return [files] if isinstance(files, str | os.PathLike | ObjectPath) else list(files or ())


def choose_runner(running: RunnerSettings, output: AnyPath, inputs: Iterable[AnyPath]) -> Runner:
    """Return the runner that the settings name, if its workers can reach these paths."""
    runner, workers = Runner.named_by(running.beam_options), running.workers
    require(not workers or runner.uses_pool, f"--workers has no effect on {runner.name}'s cluster.")
    counts_agree = not workers or runner.workers in (0, workers)
    require(counts_agree, "Give --workers or --direct_num_workers, but not both.")
    require_reachable(runner, running, output, inputs)
    return runner


def require_reachable(
    runner: Runner, running: RunnerSettings, output: AnyPath, inputs: Iterable[AnyPath]
) -> None:
    """Refuse local paths if the runner's workers may be on other machines."""
    places = [
        ("The work folder (--work-dir)", work_parent(running, output)),
        ("The output", output),
    ]
    for what, path in (*places, *(("The input", path) for path in inputs)):
        if runner.is_remote and not running.shared_disk and isinstance(path, Path):
            raise UsageError(
                f"{what} is local, in {path}, and the workers of {runner.name} may be on other "
                "machines. Use s3:// or gs:// URLs, or pass --shared-disk if every worker has "
                "these folders under the same names."
            )


def work_parent(running: RunnerSettings, output: AnyPath) -> AnyPath:
    return as_path(running.work_dir) if running.work_dir else output.resolve().parent


def local_workers(running: RunnerSettings, runner: Runner, input_bytes: int) -> int:
    useful = max(math.ceil(input_bytes / _INPUT_BYTES_PER_WORKER), 1)
    return running.workers or max(runner.workers, 0) or min(usable_cores(), useful)


def library_versions() -> dict[str, str]:
    return {name: installed_version(name) for name in ("gramshard", "spacy", "pyarrow")}
