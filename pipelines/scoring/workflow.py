"""The scoring job, from its input files to its manifest.

A file that cannot be read fails by itself: its error goes into a work file, the other files carry
on, and the manifest lists the failure.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import pyarrow as pa

from gramshard.inference.predictions import shortest
from gramshard.pipelines.engine.stages import Stage, Step, Workflow
from gramshard.pipelines.scoring import planning
from gramshard.pipelines.scoring.job import ScoreJob, load_classifier, load_inputs
from gramshard.pipelines.scoring.passes import Pass, SaveScores, WriteRows
from gramshard.pipelines.scoring.results import receipt_path, remove_output, valid_receipt
from gramshard.pipelines.scoring.top import FIND_CUTOFF, KEEPS_NOTHING, load_cutoff
from gramshard.pipelines.scoring.totals import Totals
from gramshard.readers.layout import Piece
from gramshard.runtime.errors import GramshardError, RetryableError, UserCodeError
from gramshard.schemas.score_manifest import ScoreManifest
from gramshard.storage.files import Struct, as_unicode
from gramshard.storage.paths import fetch_each

_FRAGMENTS = pa.schema([("data", pa.large_binary())])


class _PieceResult(Struct):
    totals: Totals
    fragments: int


def score_workflow(job: ScoreJob) -> Workflow:
    if job.settings.top is None:
        passes: Workflow = _stages("Score", "Join files", WriteRows)
    else:
        scoring = _stages("Score", "Join scores", SaveScores)
        passes = [*scoring, FIND_CUTOFF, *_stages("Write", "Join files", WriteRows)]
    return [planning.SPLIT_FILES, planning.PLAN_TASKS, *passes, Step(_commit, reads=["failed"])]


def _stages(name: str, join_name: str, kind: type[Pass]) -> list[Stage]:
    """Return the stages of one pass. The second joins the pieces of the files that were shared."""
    folder = f"{name.lower()}-pieces"
    run, join = partial(_run_task, kind, folder), partial(_join_pieces, kind, folder)
    return [
        Stage(name, _list_tasks, run, "MB", ["splits", "blocks"], [folder, "failed"]),
        Stage(join_name, _list_shared_files, join, "MB", ["splits", folder], ["failed"]),
    ]


def _list_tasks(job: ScoreJob) -> list[float]:
    return [task.bytes / 1e6 for task in planning.load_tasks(job).tasks]


def _list_shared_files(job: ScoreJob) -> list[float]:
    return [load_inputs(job)[at].bytes / 1e6 for at in planning.load_tasks(job).pieces]


def _run_task(kind: type[Pass], folder: str, job: ScoreJob, number: int) -> None:
    load_classifier(job)  # here, so that its errors are not taken for a file's
    task = planning.load_tasks(job).tasks[number]
    for own in (kind(job, at) for at in task.files):
        with _noting_failure(own):
            if task.piece:
                _run_piece(own, task.piece, f"{folder}/{number}")
            elif not own.is_done():
                file = planning.open_input(job, own.source)
                own.save(file, own.fragments(file, file.blocks(None)) if file else ())


def _run_piece(own: Pass, piece: Piece, stem: str) -> None:
    job, count = own.job, 0
    if own.is_done():
        return
    file, _ = planning.open_split(job, own.at)
    with job.create(f"{stem}.arrow") as sink, pa.ipc.new_file(sink, _FRAGMENTS) as out:
        for fragment in own.fragments(file, planning.blocks_of_piece(job, own.at, piece)):
            out.write_batch(pa.record_batch([[fragment]], _FRAGMENTS))
            count += 1
    job.save(f"{stem}.json", _PieceResult(totals=own.totals, fragments=count))


def _join_pieces(kind: type[Pass], folder: str, job: ScoreJob, number: int) -> None:
    at, tasks = list(planning.load_tasks(job).pieces.items())[number]
    if (own := kind(job, at)).is_done() or job.has(f"failed/{at}"):
        return

    def fragments() -> Iterator[bytes]:
        for task in tasks:
            result = job.load(f"{folder}/{task}.json", _PieceResult)
            own.totals.add(result.totals)
            for fragment in range(result.fragments):
                yield job.load_batch(f"{folder}/{task}.arrow", fragment)["data"][0].as_py()

    with _noting_failure(own):
        own.save(planning.open_split(job, at)[0], fragments())


@contextmanager
def _noting_failure(own: Pass) -> Iterator[None]:
    """Let the job go on after an error that concerns only this input."""
    try:
        yield
    except (RetryableError, UserCodeError):
        raise
    except (GramshardError, OSError) as error:
        if isinstance(error, OSError) and error.filename != str(own.source.path):
            raise
        own.job.save_bytes(f"failed/{own.at}", as_unicode(str(error)).encode())


def _commit(job: ScoreJob) -> None:
    inputs, cutoff = load_inputs(job), load_cutoff(job)
    totals, outputs, failures = Totals(), [], {}
    receipts = fetch_each(job.output.root, lambda x: valid_receipt(job, x, cutoff), inputs)
    for at, (source, receipt) in enumerate(zip(inputs, receipts, strict=True)):
        if receipt:
            totals.add(receipt.totals)
            outputs.append(receipt.output)
            continue
        receipt_path(job, source).unlink(missing_ok=True)
        remove_output(job, source)  # which an earlier job may have written, with another cutoff
        cause = job.load_bytes(f"failed/{at}").decode() if job.has(f"failed/{at}") else ""
        failures[str(source.path)] = cause or "Its output was deleted while the job ran."
    manifest = ScoreManifest(
        format_version=2 if job.model.is_regression else 1,
        key=job.key,
        model=job.model.name,
        task="regression" if job.model.is_regression else "classification",
        settings=job.settings,
        transform=job.transform.name if job.transform else None,
        threshold=_lowest_kept(job),
        label_counts=Counter(dict(totals.labels.most_common())),
        histogram=totals.bands(job.model.band_edges),
        outputs=outputs,
        failures=failures,
        **totals.counts.model_dump(),
    )
    job.output.commit(manifest)


def _lowest_kept(job: ScoreJob) -> float | None:
    if (cutoff := load_cutoff(job)) is None:
        return job.settings.min_probability
    if job.model.is_regression:
        return None if cutoff == KEEPS_NOTHING else shortest(cutoff.score)
    return min(shortest(cutoff.score), 1)
