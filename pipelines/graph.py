"""The Beam pipeline. Its elements are task numbers; rows stay in Arrow files.

It is one line with one leaf, joined by GroupByKey, which is the shape that every runner executes.
"""

from collections.abc import Callable

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from gramshard.pipelines import committing, counting, planning, reading, sharding, tokenizing
from gramshard.pipelines.job import Job
from gramshard.pipelines.workers import number_tasks, run_once, run_task


def add_build_steps(pipeline: beam.Pipeline, job: Job) -> None:
    _ = (
        pipeline
        | "ListInputs" >> beam.Create(number_tasks([source.bytes / 1e6 for source in job.inputs]))
        | "ReadInputs" >> InParallel(job, reading.read_input, "Read", "MB")
        | "PlanParts" >> AfterAll(job, planning.plan_parts)
        | "Tokenize" >> InParallel(job, tokenizing.tokenize_part, "Tokenize", "rows")
        | "PlanBuckets" >> AfterAll(job, counting.plan_token_ranges)
        | "CountTokens" >> InParallel(job, counting.count_tokens, "Count tokens", "ranges")
        | "RankTokens" >> AfterAll(job, counting.rank_tokens)
        | "PairTokens" >> InParallel(job, counting.tally_bigrams, "Pair tokens", "rows")
        | "ListRanges" >> AfterAll(job, counting.list_ranges)
        | "CountBigrams" >> InParallel(job, counting.count_bigrams, "Count bigrams", "ranges")
        | "WriteVocabulary" >> AfterAll(job, counting.write_vocabulary)
        | "EncodeAndScatter" >> InParallel(job, sharding.encode_part, "Encode", "rows")
        | "ListShards" >> AfterAll(job, sharding.list_shards)
        | "ShuffleAndWrite" >> InParallel(job, sharding.write_shard, "Write", "shards")
        | "CommitManifest" >> AfterAll(job, committing.write_manifest)
    )


def run_pipeline(job: Job, workers: int) -> None:
    # The other modes of this runner listen on every interface. Here Beam's workers are threads
    # that hand tasks to processes. It deals tasks out in advance, so spare threads even the load.
    options = PipelineOptions([], direct_running_mode="in_memory", direct_num_workers=2 * workers)
    with beam.Pipeline(runner=FnApiRunner(), options=options) as pipeline:
        add_build_steps(pipeline, job)


@beam.ptransform_fn  # type: ignore[untyped-decorator]
def InParallel(
    tasks: beam.PCollection, job: Job, step: Callable[[Job, int], None], title: str, unit: str
) -> beam.PCollection:
    """Spread tasks over the workers and run `step` on each. A step is safe to repeat."""
    return (
        tasks
        | "Key" >> beam.Map(lambda task: (task.number, task))
        | "Spread" >> beam.GroupByKey()
        | "Unkey" >> beam.FlatMap(lambda group: group[1])
        | "Run" >> beam.Map(run_task, job, step, title, unit)
    )


@beam.ptransform_fn  # type: ignore[untyped-decorator]
def AfterAll(
    finished: beam.PCollection, job: Job, step: Callable[[Job], list[int]]
) -> beam.PCollection:
    """Wait for every task, then run `step` once. It returns the sizes of the next tasks."""
    return (
        finished
        | "Key" >> beam.Map(lambda number: (0, number))
        | "Wait" >> beam.GroupByKey()
        | "Run" >> beam.FlatMap(lambda _: run_once(job, step))
    )
