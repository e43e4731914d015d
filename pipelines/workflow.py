"""The stages and steps of a build, from its input files to its manifest."""

from functools import partial

from gramshard.pipelines.engine.reduction import merge_stages
from gramshard.pipelines.engine.shuffle import without_needless_merges
from gramshard.pipelines.engine.stages import Stage, Step, Workflow
from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.steps.commit import commit
from gramshard.pipelines.steps.deduplicate import DESCRIBE_DUPLICATES, FINDINGS, find_duplicates
from gramshard.pipelines.steps.near_duplicates.candidates import PROPOSE_PAIRS
from gramshard.pipelines.steps.near_duplicates.groups import ALL_LINKS, ALL_STATES, GROUP_ROWS
from gramshard.pipelines.steps.near_duplicates.verify import VERIFY_PAIRS
from gramshard.pipelines.steps.plan_shards import PART_SUMMARIES, PLAN_SHARDS
from gramshard.pipelines.steps.plan_splits import PLAN_SPLITS
from gramshard.pipelines.steps.read import READ, READ_SUMMARIES, READ_WHOLE
from gramshard.pipelines.steps.tokenize import TOKENIZE
from gramshard.pipelines.steps.vocabulary.count import build_vocabulary
from gramshard.pipelines.steps.write_shards import WRITE_SHARDS


def build_workflow(job: BuildJob) -> Workflow:
    workflow: Workflow = [
        READ,
        READ_WHOLE,
        *merge_stages(job, "Merge reads", READ_SUMMARIES),
        PLAN_SPLITS,
        *([] if job.settings.near_duplicates == "off" else _find_near_duplicates(job)),
        *find_duplicates(job),
        *merge_stages(job, "Merge duplicates", FINDINGS),
        DESCRIBE_DUPLICATES,
        TOKENIZE,
        *merge_stages(job, "Merge lengths", PART_SUMMARIES),
        PLAN_SHARDS,
        *([] if job.has_vocabulary else build_vocabulary(job)),
        *WRITE_SHARDS,
        *commit(job),
    ]
    return without_needless_merges(job, workflow)


def _find_near_duplicates(job: BuildJob) -> Workflow:
    """Return the search. A small job has so few pairs that one worker is quicker than Beam."""
    sketch, *pairing = without_needless_merges(job, [*PROPOSE_PAIRS, *VERIFY_PAIRS])
    grouping: Workflow = [*merge_stages(job, "Merge links", ALL_STATES, ALL_LINKS), GROUP_ROWS]
    return [sketch, *(map(_as_step, pairing) if job.is_small else pairing), *grouping]


def _as_step(item: Stage | Step) -> Step:
    if isinstance(item, Step):
        return item
    return Step(partial(_run_every_task, item), item.reads, item.writes)


def _run_every_task(stage: Stage, job: BuildJob) -> None:
    for task in range(len(stage.list_tasks(job))):
        stage.run(job, task)
