"""The Beam pipeline. Its elements are a job and its task numbers. The rows stay in Arrow files.

The graph is a single chain joined by GroupByKey, which is a shape that every runner can execute.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext, suppress
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from gramshard.pipelines.engine.job import Job
from gramshard.pipelines.engine.tasks import stages_by_name
from gramshard.pipelines.engine.workers import Workers, has_pool, workers_of
from gramshard.runtime.signals import ctrl_c_reserved

# The type must be declared as `Any`. A job is iterable, and Beam may infer a coder for lists.
HandedOn = tuple[int, Any]
WorkersOf = Callable[[Job], Workers]
_ALL = 0  # the key of every finished task, so that grouping waits for them all
_NO_TASK = -1  # a placeholder that carries the pipeline through a stage with no tasks


def run_pipeline(job: Job, runner: Any, options: PipelineOptions, lanes: int = 1) -> None:
    """Run the job and wait for it. If `runner` is None, use the one that the options name."""
    pipeline, result = beam.Pipeline(runner, options), None
    add_stages(pipeline, job, lanes)
    try:
        # Ctrl-C would end a job server that Beam starts, and then nothing could cancel the job.
        with nullcontext() if runner else ctrl_c_reserved():
            result = pipeline.run()
        result.wait_until_finish()
    except KeyboardInterrupt:
        with suppress(NotImplementedError):
            if result:
                result.cancel()
        raise
    finally:
        if client := getattr(result, "client", None):  # Dask's, which Beam leaves open
            client.close()


def add_stages(pipeline: beam.Pipeline, job: Job, lanes: int) -> None:
    """Add the job's stages and its commit to the pipeline, starting from `lanes` elements.

    Dask never spreads a later step over more partitions than the first step has elements.
    """
    elements = [handed_on(job), *[handed_on(None)] * (lanes - 1)]
    start = pipeline | "Start" >> beam.Create(elements).with_output_types(HandedOn)
    finished = run_stages(start, stages_by_name(job), workers_of, spread=not has_pool(job))
    _ = finished | "Await" >> beam.GroupByKey() | "Commit" >> beam.Map(_commit)


def handed_on(value: Any) -> HandedOn:
    """Return an element for the next step, whose GroupByKey waits for all such elements."""
    return _ALL, value


def received(group: Any) -> list[Any]:
    """Return the values that were handed on, except for those that are None."""
    return [value for value in group[1] if value is not None]


def run_stages(
    finished: beam.PCollection, names: Iterable[str], workers: WorkersOf, spread: bool = True
) -> Any:
    """Run those of the named stages that the job has. The job is handed on, both in and out.

    As the job is an element, an earlier step of the same pipeline can make it.
    """
    for name in names:
        finished |= name.title().replace(" ", "") >> RunStage(name, workers, spread)
    return finished


@beam.ptransform_fn  # type: ignore[untyped-decorator]
def RunStage(
    finished: beam.PCollection, name: str, workers: WorkersOf, spread: bool
) -> beam.PCollection:
    """Wait for the previous stage, then list this stage's tasks and run them in parallel.

    A local pool spreads the tasks itself, and would only stand idle during Beam's shuffle.
    """
    return (
        finished
        | "Await" >> beam.GroupByKey()
        | "ListTasks" >> beam.FlatMap(_list_tasks, name, workers)
        | "Spread" >> (beam.GroupByKey() if spread else beam.MapTuple(_as_group))
        | "Run" >> beam.Map(_run_task, name, workers)
    )


def _as_group(task: int, job: Any) -> tuple[int, Any]:
    return task, [job]


def _list_tasks(group: Any, name: str, workers: WorkersOf) -> Iterator[tuple[int, Any]]:
    job = received(group)[0]
    stage = stages_by_name(job).get(name)
    for task in range(workers(job).open_stage(stage) if stage else 0) or [_NO_TASK]:
        yield task, job


def _run_task(group: Any, name: str, workers: WorkersOf) -> HandedOn:
    """Run a task. Only the first hands the job on, so that the next stage gets one copy."""
    task, job = group[0], received(group)[0]
    if task != _NO_TASK and (stage := stages_by_name(job).get(name)):
        workers(job).run_task(stage, task)
    return handed_on(job if task in (0, _NO_TASK) else None)


def _commit(group: Any) -> int:
    workers_of(received(group)[0]).finish()
    return 0
