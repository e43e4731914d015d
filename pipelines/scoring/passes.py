"""What is done with each block of a file, and with the results.

Without `--top` there is one pass, which scores and writes. With it, a first pass saves the scores,
and a second reads the rows again and writes those above the cutoff.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gramshard.inference.predictions import top_outputs
from gramshard.pipelines.planning.sources import FileState
from gramshard.pipelines.scoring import results
from gramshard.pipelines.scoring.formats.base import Block, CorpusFile, OutputRows, ParsedBlock
from gramshard.pipelines.scoring.job import ScoreJob, load_classifier, load_inputs
from gramshard.pipelines.scoring.top import is_within, load_cutoff
from gramshard.pipelines.scoring.totals import Scores, Totals
from gramshard.readers.cells import Cells
from gramshard.readers.rejects import EXAMPLES, check_rejected
from gramshard.readers.transform import Transformed, column_names, transform_cells
from gramshard.runtime.errors import GramshardError, UserCodeError
from gramshard.runtime.ragged import Array
from gramshard.schemas.score_manifest import ScoredFile
from gramshard.storage.files import as_unicode

_REJECTS_BEFORE_JUDGING = 100_000  # they are held in memory, so a misread file must stop early


class Pass:
    """A pass over one input. Tasks call `fragments` on their blocks, and then one calls `save`."""

    def __init__(self, job: ScoreJob, at: int) -> None:
        self.job, self.at, self.source, self.totals = job, at, load_inputs(job)[at], Totals()

    def is_done(self) -> bool:
        raise NotImplementedError

    def fragments(self, file: CorpusFile, blocks: Iterable[Block]) -> Iterator[bytes]:
        for block in blocks:
            parsed = file.parse(block, whole_rows=self.job.transform is not None)
            cells, transformed = parsed.cells, None
            if self.job.transform:
                cells, transformed = transform_cells(self.job.transform, cells, file.layout)
            totals = Totals(records=parsed.records, rejects=sorted(cells.malformed))
            totals.rejected = len(totals.rejects)
            totals.dropped = len(parsed.cells.records) - len(cells.records)
            totals.filtered = len(cells.records)  # until any are kept
            fragment = self._encode(file, block.number, parsed, cells, transformed, totals)
            self.totals.add(totals)
            if self.totals.rejected > _REJECTS_BEFORE_JUDGING:
                self._check_rejected()
            yield fragment

    def save(self, file: CorpusFile | None, fragments: Iterable[bytes]) -> None:
        """Save the results. `totals` is complete only once the fragments have been consumed."""
        raise NotImplementedError

    def _encode(
        self,
        file: CorpusFile,
        block: int,
        parsed: ParsedBlock,
        cells: Cells,
        transformed: Transformed | None,
        totals: Totals,
    ) -> bytes:
        raise NotImplementedError

    def _predict(self, file: CorpusFile, cells: Cells) -> Scores:
        pieces = [Scores(np.zeros(0, np.int32), *np.zeros((2, 0), np.float32))]
        texts = _texts(file, cells)
        if self.job.model.folder:  # as a build trims them, and fastText does not
            texts = list(map(pc.utf8_trim_whitespace, texts))
        if len(cells.records):
            classifier = load_classifier(self.job)
            for found in classifier.field_probabilities(texts):
                # A damaged model may give NaN, and `--top` sorts by the bits.
                found = np.nan_to_num(found.astype(np.float32, copy=False)) + 0  # -0.0 becomes 0.0
                ids, best = (x[:, 0] for x in top_outputs(found, 1, classifier.class_weights))
                score = best if self.job.keep is None else found[:, self.job.keep].copy()
                pieces.append(Scores(ids.astype(np.int32), best, score))
        return Scores(*map(np.concatenate, zip(*pieces, strict=True)))

    def _then_checked(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        """Yield the pieces, and then raise if the file was bad, so that nothing of it is saved."""
        yield from pieces
        self._check_rejected()
        if FileState.of(self.source.path).digest != self.source.digest:
            raise GramshardError(f"{self.source.path} changed while it was read.")

    def _check_rejected(self) -> None:
        examples = [reject.describe(self.source.path) for reject in self.totals.rejects[:EXAMPLES]]
        counts = self.totals.counts
        check_rejected(counts.rejected, counts.rows_read, examples, self.job.reading.max_rejected)


class SaveScores(Pass):
    def is_done(self) -> bool:
        return results.SavedScores(self.job, self.source).exists()

    def save(self, file: CorpusFile | None, fragments: Iterable[bytes]) -> None:
        results.SavedScores(self.job, self.source).save(self._then_checked(fragments))

    def _encode(
        self, file: CorpusFile, block: int, _: ParsedBlock, cells: Cells, *__: object
    ) -> bytes:
        return results.SavedScores.encode(block, self._predict(file, cells))


class WriteRows(Pass):
    _saved: Iterator[tuple[int, Scores]] | None = None

    def is_done(self) -> bool:
        cutoff = load_cutoff(self.job)
        has_failed = cutoff and not results.SavedScores(self.job, self.source).exists()
        return bool(has_failed or results.valid_receipt(self.job, self.source, cutoff))

    def save(self, file: CorpusFile | None, fragments: Iterable[bytes]) -> None:
        job, source = self.job, self.source
        pieces = file.join(fragments) if file else [source.path.read_bytes()]
        size, checksum = results.save_output(job, source, self._then_checked(pieces))
        columns = file.layout.columns if file else None
        output = ScoredFile(
            name=str(source.name),
            source=str(source.path),
            text_columns=[column_names(columns)[at] for at in columns.text] if columns else [],
            bytes=size,
            checksum=checksum,
            **self.totals.counts.model_dump(),
        )
        cutoff = load_cutoff(job)
        receipt = results.Receipt(input=source, output=output, cutoff=cutoff, totals=self.totals)
        results.save_receipt(job, receipt)

    def _encode(
        self,
        file: CorpusFile,
        block: int,
        parsed: ParsedBlock,
        cells: Cells,
        transformed: Transformed | None,
        totals: Totals,
    ) -> bytes:
        scores, kept = self._select(file, block, cells)
        totals.rows, totals.filtered = int(kept.sum()), int((~kept).sum())
        name, model = as_unicode(str(self.source.name)), self.job.model
        totals.describe_scores(name, model, scores, cells.records, _texts(file, cells))
        added = [
            pa.array(model.labels, kind).take(scores.label[kept])
            if field == "predicted_label"
            else pa.array(getattr(scores, field)[kept])
            for field, kind in self.job.added_fields.items()
        ]
        return file.encode(parsed, OutputRows(transformed, cells, kept, added))

    def _select(self, file: CorpusFile, block: int, cells: Cells) -> tuple[Scores, Array]:
        """Return the rows' scores, and a mask of those to keep."""
        if (cutoff := load_cutoff(self.job)) is None:
            scores = self._predict(file, cells)
            return scores, scores.score >= np.float32(self.job.settings.min_probability or -np.inf)
        self._saved = self._saved or results.SavedScores(self.job, self.source).read(block)
        number, scores = next(self._saved)
        if (number, len(scores.score)) != (block, len(cells.records)):
            raise UserCodeError("--top reads each file twice, so a transform must not be random.")
        return scores, is_within(cutoff, scores.score, self.at, block)


def _texts(file: CorpusFile, cells: Cells) -> list[pa.StringArray]:
    return [cells.columns[at] for at in file.layout.columns.text]
