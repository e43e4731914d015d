"""The steps that do in a user's pipeline what `build` does around its own. Each is safe to repeat.

A job is passed from step to step. If there is nothing to build, because the dataset is up to date
or the rows are unusable, the sorting job stands in for the build, and has none of its stages.
"""

import re
from dataclasses import dataclass, replace

from gramshard.integrations.beam import staging
from gramshard.integrations.beam.counters import count
from gramshard.pipelines.api import warn_of_rejects
from gramshard.pipelines.engine.job import Job
from gramshard.pipelines.engine.work_folder import (
    end_work,
    start_work,
    tidy_after_earlier_job,
    work_folder_of,
)
from gramshard.pipelines.engine.workers import (
    FAILURE_FILE,
    DrainingWorkers,
    record_failure,
    recorded_failure,
)
from gramshard.pipelines.job import BuildJob
from gramshard.pipelines.planning.disk_space import check_disk_space
from gramshard.pipelines.request import BuildRequest, prepare
from gramshard.runtime.errors import GramshardError, RetryableError
from gramshard.schemas.keywords import naming_keywords
from gramshard.schemas.manifest import Manifest
from gramshard.storage.output import Output, needs_writing
from gramshard.storage.paths import AnyPath, remove_tree

NO_KEY = "0" * 16  # the rows, and so the key, are unknown until the pipeline runs
_Outcome = tuple[Job, GramshardError | None]


@dataclass(frozen=True)
class EmbeddedBuild:
    """What was settled when the pipeline was constructed."""

    request: BuildRequest  # its `files` names the splits, but has no files yet
    output: Output  # as it was then
    overwrite: bool
    versions: dict[str, str]

    @property
    def folder(self) -> AnyPath:
        """The folder of the staged rows. Its name keeps it out of the build's own clean-up."""
        root = self.output.root
        usual = work_folder_of(root, self.request.work_dir or root.parent, NO_KEY)
        return usual.parent / f".rows{usual.name}"

    def start_sorting(self, *spills: staging.Spill) -> Job:
        return _without_failure(
            staging.start_sorting(spills, self.folder, self.output, self.versions)
        )

    def start_build(self, sorting: Job) -> Job:
        """Detect the columns and settings from the sorted rows, and return the build's job."""
        try:
            return self._prepare(sorting) or sorting
        except RetryableError:
            raise
        except GramshardError as error:
            record_failure(sorting, error)
            return sorting

    def commit(self, job: Job) -> _Outcome:
        """Write the manifest, and return the job with its permanent error, if it had one."""
        if isinstance(job, BuildJob):
            DrainingWorkers(job).finish()
        return job, recorded_failure(job)

    @naming_keywords()
    def clean_up(self, outcome: _Outcome) -> str:
        """Remove the work files. Then raise the job's error, or return the dataset's path."""
        job, failure = outcome
        if isinstance(job, BuildJob):
            end_work(job, has_failed=failure is not None)
        remove_tree(self.folder)
        if failure:
            staged = rf"{re.escape(str(self.folder))}/[0-9a-f]{{16}}/"
            raise type(failure)(re.sub(staged, staging.NAME_PREFIX, str(failure)))
        _report(self.output.root)
        return str(self.output.root)

    def _prepare(self, sorting: Job) -> Job | None:
        if recorded_failure(sorting):
            return None
        prepared = prepare(self._with_files(sorting))
        job = prepared.job
        overwrite = self.overwrite and not self._has_committed(job)
        if not needs_writing(job.output.root, Manifest, job.key, overwrite):
            tidy_after_earlier_job(job)
            return None
        check_disk_space(job, prepared.text_bytes())
        start_work(job, prepared.first_files)
        return _without_failure(job)

    def _has_committed(self, job: Job) -> bool:
        """Return whether this pipeline wrote the dataset already. Dask may repeat all its steps."""
        is_new = job.output.replaces not in (None, self.output.replaces)
        return is_new and Manifest.load(job.output.root).key == job.key

    def _with_files(self, sorting: Job) -> BuildRequest:
        found = list(staging.staged_files(sorting))
        files = {x: [path for split, path, _ in found if split == x] for x in self.request.files}
        for split in (split for split, paths in files.items() if not paths):
            raise GramshardError(f"The PCollection of {split} rows is empty.")
        return replace(self.request, files=files, staged={path: x for _, path, x in found})


def _without_failure(job: Job) -> Job:
    """Forget the error of an earlier run that was killed before it could clean up."""
    (job.work / FAILURE_FILE).unlink(missing_ok=True)
    return job


def _report(root: AnyPath) -> None:
    manifest = Manifest.load(root)
    for name, split in manifest.splits.items():
        count(rows_read=split.rows_read, rows=split.rows, rejected=split.rejected)
        count(truncated=split.truncated, shards=len(split.shards), **{f"{name}_rows": split.rows})
    warn_of_rejects(root)
