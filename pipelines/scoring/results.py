"""What a scoring job keeps in its output: each file, a receipt for it, and any saved scores.

A receipt is written after its file. A later job with the same settings skips the files that have
one, whatever else has been added to the corpus.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import pyarrow as pa

from gramshard.pipelines.scoring.job import CorpusInput, ScoreJob
from gramshard.pipelines.scoring.totals import Scores, Totals
from gramshard.runtime.errors import DamagedFileError
from gramshard.schemas.score_manifest import ScoredFile
from gramshard.storage.files import Struct, atomic_file, write_pieces
from gramshard.storage.object_store import storage_errors
from gramshard.storage.paths import AnyPath, open_arrow

RECEIPTS, SCORES, REJECTS = "receipts", "scores", "rejects"  # in the metadata folder
_SCORES_SCHEMA = pa.schema(
    zip(Scores._fields, [pa.int32(), pa.float32(), pa.float32()], strict=True)
)


class Cutoff(NamedTuple):
    """The last row that `--top` keeps. Of the rows with its score, the later ones are dropped."""

    score: float
    file: int
    block: int
    row: int


class Receipt(Struct):
    input: CorpusInput
    output: ScoredFile
    cutoff: Cutoff | None
    totals: Totals


def receipt_path(job: ScoreJob, source: CorpusInput) -> AnyPath:
    return job.output.root / RECEIPTS / f"{job.settings_key}-{source.id}.json"


def read_receipt(path: AnyPath) -> Receipt | None:
    with suppress(FileNotFoundError, ValueError):
        return Receipt.model_validate_json(path.read_bytes())
    return None


def valid_receipt(job: ScoreJob, source: CorpusInput, cutoff: Cutoff | None) -> Receipt | None:
    """Return an input's receipt, if its output is still there and was made with this cutoff."""
    receipt, output = read_receipt(receipt_path(job, source)), job.output_of(source.name)
    if receipt and receipt.cutoff == cutoff and output.is_file():
        return receipt if output.stat().st_size == receipt.output.bytes else None
    return None


def save_output(job: ScoreJob, source: CorpusInput, pieces: Iterable[bytes]) -> tuple[int, str]:
    """Write an input's output, and return its size and checksum."""
    receipt_path(job, source).unlink(missing_ok=True)  # it would describe the output before this
    return write_pieces(job.output_of(source.name), pieces)


def save_receipt(job: ScoreJob, receipt: Receipt) -> None:
    """Write a file's rejected rows, and then its receipt, which leaves those out."""
    if rejects := receipt.totals.rejects:
        with atomic_file(rejects_path(job, receipt.input), durable=True) as sink:
            entries = ({"file": receipt.output.source, **x._asdict()} for x in rejects)
            sink.writelines(json.dumps(entry).encode() + b"\n" for entry in entries)
    with atomic_file(receipt_path(job, receipt.input)) as sink:
        sink.write(receipt.model_dump_json(exclude={"totals": {"rejects", "records"}}).encode())


def rejects_path(job: ScoreJob, source: CorpusInput) -> AnyPath:
    return job.output.root / REJECTS / f"{source.name}.jsonl"


def remove_output(job: ScoreJob, source: CorpusInput) -> None:
    job.output_of(source.name).unlink(missing_ok=True)
    rejects_path(job, source).unlink(missing_ok=True)


class SavedScores:
    """An input's scores, block by block. `--top` needs them all before it can write any row."""

    def __init__(self, job: ScoreJob, source: CorpusInput) -> None:
        self.stem = f"{job.scores_key}-{source.id}"
        folder = job.output.root / SCORES
        self._scores, self._index = folder / f"{self.stem}.arrow", folder / f"{self.stem}.json"

    def exists(self) -> bool:
        return self._index.is_file() and self._scores.is_file()

    @staticmethod
    def encode(block: int, scores: Scores) -> bytes:
        return block.to_bytes(8) + bytes(pa.record_batch(list(scores), _SCORES_SCHEMA).serialize())

    def save(self, fragments: Iterable[bytes]) -> None:
        blocks = []
        with (
            atomic_file(self._scores, durable=True) as sink,
            pa.ipc.new_file(sink, _SCORES_SCHEMA) as out,
        ):
            for fragment in fragments:
                blocks.append(int.from_bytes(fragment[:8]))
                out.write_batch(
                    pa.ipc.read_record_batch(pa.py_buffer(fragment[8:]), _SCORES_SCHEMA)
                )
        with atomic_file(self._index, durable=True) as sink:
            sink.write(json.dumps(blocks).encode())

    def read(self, first_block: int = 0) -> Iterator[tuple[int, Scores]]:
        """Yield each block's number and scores, from this block on."""
        try:
            with storage_errors(self._scores), open_arrow(self._scores) as source:
                reader = pa.ipc.open_file(source)
                for at, block in enumerate(json.loads(self._index.read_bytes())):
                    if block >= first_block:
                        yield block, Scores(*(x.to_numpy() for x in reader.get_batch(at).columns))
        except (OSError, ValueError) as error:
            self._index.unlink(missing_ok=True)
            raise DamagedFileError(f"{self._scores} is damaged. Run the command again.") from error
