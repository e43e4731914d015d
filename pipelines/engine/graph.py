"""The Beam pipeline. Its elements are task numbers, and the rows stay in Arrow files.

The graph is a single chain joined by GroupByKey, which is a shape that every runner can execute.
"""

from collections.abc import Iterator
from contextlib import nullcontext, suppress
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions

from gramshard.pipelines.engine.job import Job
from gramshard.pipelines.engine.stages import Stage
from gramshard.pipelines.engine.tasks import stages_of
from gramshard.pipelines.engine.workers import workers_of
from gramshard.runtime.signals import ctrl_c_reserved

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
    finished = pipeline | "Start" >> beam.Create([(_ALL, lane) for lane in range(lanes)])
    for stage in stages_of(job):
        finished |= stage.name.title().replace(" ", "") >> RunStage(job, stage)
    _ = finished | "Await" >> beam.GroupByKey() | "Commit" >> beam.Map(_commit, job)


@beam.ptransform_fn  # type: ignore[untyped-decorator]
def RunStage(finished: beam.PCollection, job: Job, stage: Stage) -> beam.PCollection:
    """Wait for the previous stage, then list this stage's tasks and run them in parallel."""
    return (
        finished
        | "Await" >> beam.GroupByKey()
        | "ListTasks" >> beam.FlatMap(_list_tasks, job, stage)
        | "Spread" >> beam.GroupByKey()
        | "Run" >> beam.Map(_run_task, job, stage)
    )


def _list_tasks(_: object, job: Job, stage: Stage) -> Iterator[tuple[int, int]]:
    for task in range(workers_of(job).open_stage(stage)) or [_NO_TASK]:
        yield task, 0


def _run_task(group: Any, job: Job, stage: Stage) -> tuple[int, int]:
    task: int = group[0]
    if task != _NO_TASK:
        workers_of(job).run_task(stage, task)
    return _ALL, task


def _commit(_: object, job: Job) -> int:
    workers_of(job).finish()
    return 0
