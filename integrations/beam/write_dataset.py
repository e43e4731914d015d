"""`WriteDataset`, which builds a dataset from a PCollection, on the pipeline's own runner."""

from collections.abc import Callable
from typing import Any

import apache_beam as beam

from gramshard.integrations.beam import staging
from gramshard.integrations.beam.counters import count
from gramshard.integrations.beam.elements import require_names
from gramshard.integrations.beam.embedded_build import NO_KEY, EmbeddedBuild
from gramshard.pipelines.api import build
from gramshard.pipelines.engine.dask_clusters import spare_lanes
from gramshard.pipelines.engine.graph import HandedOn, handed_on, received, run_stages
from gramshard.pipelines.engine.runners import Runner
from gramshard.pipelines.engine.workers import DrainingWorkers
from gramshard.pipelines.launch import library_versions, require_reachable
from gramshard.pipelines.request import BuildRequest, possible_stages
from gramshard.readers.memory.rows import json_line
from gramshard.readers.transform import load_transform
from gramshard.runtime.errors import require, require_unset
from gramshard.schemas.keywords import implemented_by, naming_keywords
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.recipes import with_recipe
from gramshard.schemas.settings import RunnerSettings
from gramshard.storage.output import Output, check_empty
from gramshard.storage.paths import AnyPath, StrPath, as_path

_FOR_FILES = ("header", "delimiter", "encoding", "sheet", "rows", "quote")
_FOR_OWN_PIPELINE = ("workers", "beam_options", "progress")


class WriteDataset(beam.PTransform):  # type: ignore[misc]
    """Clean, tokenize and shard a PCollection of dicts, `beam.Row`s or named tuples.

    The dataset has the same bytes whatever the bundles or their order, because its rows are
    numbered by a hash of their content. The result is a PCollection of one element, the dataset's
    path, which appears once the dataset is complete.

        written = rows | WriteDataset("dataset", text=["subject", "body"], label="team")

    Args:
        output: The folder or URL of the dataset.
        valid: A PCollection of validation rows, or the fraction of the rows to hold out.
        test: The same, for test rows.
        overwrite: Whether to replace a dataset that was made from other rows or settings.
        **settings: The other keywords of `build`, except those that describe a file or a runner.
    """

    @naming_keywords()
    def __init__(
        self,
        output: StrPath,
        *,
        valid: beam.PCollection | float | None = None,
        test: beam.PCollection | float | None = None,
        overwrite: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__()
        self._held_out, self._overwrite = {}, overwrite
        for split, given in {"valid": valid, "test": test}.items():
            if isinstance(given, beam.PCollection):
                self._held_out[split] = given
            elif given is not None:
                fraction = f"{split}_fraction"
                require(
                    isinstance(given, int | float), f"`{split}` takes a PCollection or a fraction."
                )
                require(fraction not in settings, f"Give `{split}` or `{fraction}`, but not both.")
                settings[fraction] = given
        self._request = _request_of(output, ["train", *self._held_out], settings)
        self._running = RunnerSettings.take_from(self._request.settings)
        self._stages = possible_stages(self._request)

    def default_label(self) -> str:
        return f"WriteDataset({self._request.output.name})"

    @naming_keywords()
    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        pipeline, runner = rows.pipeline, Runner.of_pipeline(rows.pipeline)
        steps = self._steps(runner)
        spills = [
            each | f"Spill{split.title()}" >> _Spill(steps.folder, split)
            for split, each in {"train": rows, **self._held_out}.items()
        ]
        # These start the build if there are no rows, and give Dask partitions to spread it over.
        lanes = spare_lanes(pipeline.options) if runner.is_dask else 1
        start = pipeline | "Start" >> beam.Create([handed_on(None)] * lanes).with_output_types(
            HandedOn
        )
        job = [*spills, start] | "Join" >> beam.Flatten() | "PlanSort" >> _Once(steps.start_sorting)
        job = run_stages(job, staging.STAGE_NAMES, DrainingWorkers)
        job |= "PlanBuild" >> _Once(steps.start_build)
        job = run_stages(job, self._stages, DrainingWorkers)
        # These are apart, or retrying a later step would repeat the commit without its files.
        done = job | "Commit" >> _Once(steps.commit) | "CleanUp" >> _Once(steps.clean_up)
        return done | "Path" >> beam.Values().with_output_types(str)

    def _steps(self, runner: Runner) -> EmbeddedBuild:
        request, root = self._request, self._request.output
        inputs = filter(None, [request.label_names, request.vocab_from])
        require_reachable(runner, self._running, root, inputs)
        if not Manifest.exists_in(root):
            check_empty(root)
        output = Output.of(root, Manifest, NO_KEY)
        return EmbeddedBuild(request, output, self._overwrite, library_versions())


def _request_of(output: StrPath, splits: list[str], settings: dict[str, Any]) -> BuildRequest:
    """Check the keywords as `build` does, and return a request that any worker can use."""
    given: Any = implemented_by(dict)(build)(train=(), output=output, **settings)
    require_unset({x: given.get(x) for x in _FOR_FILES}, "is for files, and not for a PCollection")
    for name in _FOR_OWN_PIPELINE:
        require(
            name not in given, f"WriteDataset runs on your pipeline's runner. Leave `{name}` out."
        )
    for name in ("text", "label", "keep_column", "weight"):
        require_names(name, given.get(name))
    given = with_recipe(given.get("recipe"), "build", given)
    names = ("output", "work_dir", "label_names", "vocab_from")
    paths: dict[str, Any] = {x: as_path(given[x]).resolve() for x in names if given.get(x)}
    return BuildRequest(
        files=dict.fromkeys(splits, ()),
        settings=given | {"transform": load_transform(given.get("transform"))},
        **paths,
    )


@beam.ptransform_fn  # type: ignore[untyped-decorator]
def _Spill(rows: beam.PCollection, folder: AnyPath, split: str) -> Any:
    """Save the rows in files, and pass on only a description of each file."""
    require(
        rows.is_bounded, "WriteDataset needs all its rows, so it cannot take an unbounded stream."
    )
    if not rows.windowing.is_default():
        rows |= beam.WindowInto(beam.window.GlobalWindows())
    size = staging.SPILL_BYTES
    return (
        rows
        | "ToJson" >> beam.Map(json_line)
        | "Batch" >> beam.BatchElements(size, size, element_size_fn=len)
        | "Save" >> beam.Map(_save, folder, split)
    )


def _save(lines: Any, folder: Any, split: str) -> HandedOn:
    count(rows_received=len(lines))
    return handed_on(staging.save_spill(lines, folder, split))


@beam.ptransform_fn  # type: ignore[untyped-decorator]
def _Once(finished: beam.PCollection, step: Callable[..., Any]) -> Any:
    """Wait for all that the previous step hands on, call `step` with it, and hand the result on."""
    return finished | "Await" >> beam.GroupByKey() | "Run" >> beam.Map(_call, step)


def _call(group: Any, step: Any) -> HandedOn:
    return handed_on(step(*received(group)))
