"""Runs a job on Dask, and works around the pitfalls of Beam's Dask runner."""

import ipaddress
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from gramshard.pipelines.engine.job import Job
from gramshard.pipelines.engine.work_folder import VERSIONS_FILE
from gramshard.runtime.errors import RetryableError, UsageError, require

_LANES_PER_THREAD = 4  # spare lanes balance the load, and serve workers that join later
_SECONDS_FOR_A_WORKER = 600
_DEFAULT_PARTITION_SIZE = 128  # Beam's
_SPARE_PARTITIONS = 8


def require_installed() -> None:
    require(find_spec("distributed"), "Dask is not installed. In a clone: pip install '.[dask]'.")
    import apache_beam.runners.dask.dask_runner  # noqa: F401  (it declares the options)


def address_in(scheduler_file: str | None) -> str | None:
    """Return the address in a Dask scheduler file, or None if no file is given."""
    try:
        return scheduler_file and str(json.loads(Path(scheduler_file).read_bytes())["address"])
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise UsageError(f"{scheduler_file} is not a Dask scheduler file: {error}") from error


def is_loopback(address: str) -> bool:
    with suppress(ValueError):
        host = urlsplit(address if "://" in address else f"//{address}").hostname
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    return False


def spare_lanes(options: Any) -> int:
    """Return how many elements make `Create` add several partitions under these Beam options."""
    chosen = options.get_all_options()
    per_partition = chosen.get("partition_size") or _DEFAULT_PARTITION_SIZE
    return int(chosen.get("npartitions") or _SPARE_PARTITIONS * per_partition)


def run_on_dask(job: Job, flags: Sequence[str], scheduler: str | None) -> None:
    """Run the job on `scheduler`, or else on a cluster in this process, which feeds the pool."""
    import dask
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.runners.dask.dask_runner import DaskOptions, DaskRunner

    from gramshard.pipelines.engine.graph import run_pipeline

    options = PipelineOptions(list(flags))
    chosen = options.view_as(DaskOptions)
    with (
        _quiet_dask(),
        _cluster(scheduler) as address,
        _connect(address, chosen.timeout) as client,
    ):
        threads = _check_workers(job, client)
        wake_when_workers_die(client)
        lanes = chosen.npartitions or _LANES_PER_THREAD * threads * (chosen.partition_size or 1)
        if not chosen.npartitions:  # by default, up to 128 elements share one worker
            chosen.partition_size = chosen.partition_size or 1
        chosen.address, chosen.scheduler_file = address, None
        with dask.config.set({"dataframe.shuffle.method": "tasks"}):  # others use a local disk
            run_pipeline(job, DaskRunner(), options, lanes)


@contextmanager
def _cluster(scheduler: str | None) -> Iterator[str]:
    """Yield the scheduler's address, after starting a local cluster if none is given.

    The cluster that Beam would start serves its dashboard on every network interface.
    """
    if scheduler:
        yield scheduler
        return
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=1,
        threads_per_worker=1,
        processes=False,
        protocol="tcp://",
        host="127.0.0.1",
        scheduler_port=0,
        dashboard_address="127.0.0.1:0",
        worker_dashboard_address="127.0.0.1:0",
        memory_limit=0,
    ) as cluster:
        yield cluster.scheduler_address


def _connect(address: str, timeout: Any) -> Any:
    from distributed import Client

    try:
        return Client(address, set_as_default=False, **({"timeout": timeout} if timeout else {}))
    except (OSError, ValueError) as error:
        raise RetryableError(f"No Dask scheduler answers at {address}. ({error})") from error


def _check_workers(job: Job, client: Any) -> int:
    """Check that every worker sees the work folder, and return their total number of threads."""
    client.wait_for_workers(1, _SECONDS_FOR_A_WORKER)
    for worker, result in client.run(job.has, VERSIONS_FILE, on_error="return").items():
        if result is not True:
            raise RetryableError(
                f"The Dask worker {worker} does not see {job.work}. Each needs gramshard, and "
                f"the same storage under the same name. {result or ''}"
            )
    return sum(client.nthreads().values())


def wake_when_workers_die(client: Any) -> None:
    """Submit an empty task whenever a worker dies, so that the job cannot stall.

    The scheduler may queue a dead worker's tasks while it leaves other workers idle, and it looks
    at its queue again only when a task ends.
    """
    wakers = []  # a future that is dropped is cancelled

    def wake(event: tuple[float, Any]) -> None:
        if event[1].get("action") == "remove-worker":
            wakers.append(client.submit(int, pure=False))

    client.subscribe_topic("all", wake)


@contextmanager
def _quiet_dask() -> Iterator[None]:
    """Silence Dask, which logs tracebacks for errors that it also raises, and as it closes."""
    logger = logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(logging.CRITICAL + 1)
    try:
        yield
    finally:
        logger.setLevel(level)
