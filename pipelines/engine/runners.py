"""Parses Beam's options, and runs the pipeline on the runner that they name."""

import argparse
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from gramshard.pipelines.engine import dask_clusters
from gramshard.pipelines.engine.job import Job
from gramshard.pipelines.engine.progress import watching_cluster
from gramshard.pipelines.engine.workers import FAILURE_FILE, recorded_failure, run_with_pool
from gramshard.runtime.errors import GramshardError, RetryableError, UsageError
from gramshard.runtime.progress import Progress

# Beam's other embedded modes listen on every interface, and its DirectRunner downloads Prism.
_EMBEDDED = re.compile(r"(.*\.)?((switching)?direct|fnapi)(runner)?", re.IGNORECASE)
_DASK = re.compile(r"(.*\.)?dask(runner)?", re.IGNORECASE)
_PORTABLE = re.compile(r"(.*\.)?(flink|spark|portable)(runner)?", re.IGNORECASE)
_ON_THIS_MACHINE = re.compile(r".*(Direct|Prism|Interactive)Runner")  # by the name of its class
_PORTABLE_DEFAULTS = (
    "--sdk_worker_parallelism=0",  # as many Python processes as the runner finds cores, not one
    "--job_server_jvm_property=-Xrs",  # or the job server's JVM would unblock Ctrl-C
)
_logger = logging.getLogger(__name__)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"Beam's options: {message}.")


@dataclass(frozen=True)
class Runner:
    """The Beam runner that a job will use, with its options."""

    name: str
    options: tuple[str, ...]
    workers: int  # from `--direct_num_workers`; 0 if not given
    scheduler: str | None  # the address of a Dask cluster

    @classmethod
    def named_by(cls, options: Sequence[str]) -> "Runner":
        """Return the runner that Beam's options name.

        With no options, Beam is not imported here: a local job imports it while its workers start.
        """
        parser = _Parser(add_help=False, allow_abbrev=False)
        parser.add_argument("--runner", default="DirectRunner")
        parser.add_argument("--direct_num_workers", type=int, default=0)
        parser.add_argument("--dask_client_address")
        parser.add_argument("--dask_scheduler_file")
        known, _ = parser.parse_known_args(options)
        scheduler = known.dask_client_address or dask_clusters.address_in(known.dask_scheduler_file)
        runner = cls(known.runner, tuple(options), known.direct_num_workers, scheduler)
        if scheduler and not runner.is_dask:
            raise UsageError("A Dask scheduler needs --runner=DaskRunner too.")
        if any(word.startswith("--direct_running_mode") for word in options):
            _logger.warning("--direct_running_mode has no effect: a job has its own processes.")
        if options:
            runner._check_options()
        return runner

    @classmethod
    def of_pipeline(cls, pipeline: Any) -> "Runner":
        """Return the runner of another program's pipeline, to tell where its workers are."""
        name, options = type(pipeline.runner).__name__, pipeline.options.get_all_options()
        if _DASK.fullmatch(name):
            in_file = dask_clusters.address_in(options.get("scheduler_file"))
            return cls(name, (), 0, options.get("address") or in_file)
        return cls("DirectRunner" if _ON_THIS_MACHINE.fullmatch(name) else name, (), 0, None)

    @property
    def is_dask(self) -> bool:
        return bool(_DASK.fullmatch(self.name))

    @property
    def uses_pool(self) -> bool:
        """Whether tasks run in a pool of processes on this machine."""
        return bool(_EMBEDDED.fullmatch(self.name)) or (self.is_dask and not self.scheduler)

    @property
    def is_remote(self) -> bool:
        """Whether its workers may be on other machines."""
        if self.scheduler:
            return not dask_clusters.is_loopback(self.scheduler)
        return not self.uses_pool

    def run(self, job: Job, workers: int, progress: Progress) -> None:
        if self.uses_pool:
            with _quiet_beam():
                run_with_pool(job, workers, progress, partial(self._execute, job))
        else:
            with watching_cluster(job, progress), _as_cluster_error(job, self.name):
                self._execute(job)

    def _execute(self, job: Job) -> None:
        """Run the pipeline. Beam is imported only here, so that pool workers never load it."""
        from apache_beam.options.pipeline_options import PipelineOptions
        from apache_beam.runners.portability.fn_api_runner import FnApiRunner

        from gramshard.pipelines.engine.graph import run_pipeline

        if self.is_dask:
            with _quiet_beam():
                dask_clusters.run_on_dask(job, self.options, self.scheduler)
        elif self.uses_pool:
            embedded = {"direct_running_mode": "in_memory", "direct_num_workers": 1}
            options = PipelineOptions(list(self.options), pipeline_type_check=False, **embedded)
            run_pipeline(job, FnApiRunner(), options)
        else:
            defaults = _PORTABLE_DEFAULTS if _PORTABLE.fullmatch(self.name) else ()
            run_pipeline(job, None, PipelineOptions([*defaults, *self.options]))

    def _check_options(self) -> None:
        """Refuse unknown options. Beam ignores them, so a typo would silently run locally."""
        with _quiet_beam():
            from apache_beam.options.pipeline_options import PipelineOptions
            from apache_beam.runners import create_runner

            if self.is_dask:
                dask_clusters.require_installed()
            elif not self.uses_pool:
                try:
                    create_runner(self.name)
                except (ValueError, ImportError, AttributeError) as error:
                    raise UsageError(f"--runner={self.name}: {error}") from error
                return  # a job server may know more options than the SDK does
        PipelineOptions([]).get_all_options(add_extra_args_fn=self._refuse_unknown)

    def _refuse_unknown(self, beam_parser: argparse.ArgumentParser) -> None:
        parser = _Parser(add_help=False, allow_abbrev=False, parents=[beam_parser])
        if unknown := parser.parse_known_args(self.options)[1]:
            raise UsageError(f"{unknown[0]} is not one of Beam's options. Ours go before the --.")


@contextmanager
def _as_cluster_error(job: Job, runner: str) -> Iterator[None]:
    """Turn a runner's exception into the failed step's own error, or else a retryable one."""
    (job.work / FAILURE_FILE).unlink(missing_ok=True)
    try:
        yield
    except GramshardError as error:
        raise type(error)(str(error).partition(" [while running")[0]) from error
    except Exception as error:
        if failure := recorded_failure(job):
            raise failure from error
        lines = str(error).strip().splitlines() or [""]
        raise RetryableError(
            f"The job failed on {runner}: {type(error).__name__}: {lines[-1]} "
            "Finished work is kept, and the same command continues."
        ) from error


@contextmanager
def _quiet_beam() -> Iterator[None]:
    """Add a null log handler. Without a handler, Beam sends the whole program's logs to stderr."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)
