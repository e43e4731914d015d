"""The summaries of a build and of a training run."""

from collections.abc import Iterator
from pathlib import Path

from gramshard.inspection.findings import find_problems
from gramshard.inspection.tables import describe_target, describe_validation, describe_vocabulary
from gramshard.runtime.messages import counted, listed
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.model_manifest import TrainingSummary
from gramshard.schemas.statistics import load_statistics
from gramshard.storage.paths import AnyPath


def describe_build(root: AnyPath) -> Iterator[str]:
    """Yield a few lines on what was read, and on what became of every row."""
    manifest = Manifest.load(root)
    yield from _describe_inputs(manifest)
    for name, split in manifest.splits.items():
        counts = [counted(split.rows, "row")]
        if split.rows_without_labels:
            counts.append(f"no label applies to {split.rows_without_labels:,}")
        counts += (f"{rows:,} rejected ({why})" for why, rows in split.rejected_by_reason.items())
        counts += [f"{split.truncated:,} truncated to --max-length"] if split.truncated else []
        yield f"{name}: {', '.join(counts)}"
    trained = manifest.trained_labels
    details = ", multi-label" if manifest.settings.labels == "several" else ""
    details += f', joined by "{manifest.label_separator}"' if manifest.label_separator else ""
    if manifest.settings.is_regression:
        yield describe_target(manifest)
    elif manifest.settings.labels != "none":
        yield f"{counted(len(trained), 'label')}{details}: {listed(trained)}"
    if unseen := manifest.labels[len(trained) :]:
        yield f"labels with no training rows, which cannot be predicted: {listed(unseen)}"
    yield describe_vocabulary(manifest)
    findings = find_problems(manifest, load_statistics(root, manifest))
    if kinds := dict.fromkeys(finding.kind for finding in findings if not finding.is_minor):
        yield f"findings, which `gramshard inspect` explains: {', '.join(kinds)}"


def describe_training(root: AnyPath, summary: TrainingSummary) -> Iterator[str]:
    resumed = f", from step {summary.resumed_from_step:,}" if summary.resumed_from_step else ""
    where = f"{counted(summary.nproc, 'process')} on {summary.device}"
    yield f"Trained {root} in {summary.seconds:.1f} s{resumed}, with {where}."
    length = f"{counted(summary.epochs, 'epoch')}, {counted(summary.steps, 'step')}"
    yield f"{length}, last training loss {summary.loss:.3f}"
    yield from describe_validation(summary)
    yield from summary.remarks


def _describe_inputs(manifest: Manifest) -> Iterator[str]:
    by_columns: dict[str, list[str]] = {}
    by_remark: dict[str, list[str]] = {}
    for source in manifest.inputs:
        by_columns.setdefault(source.columns.summary(), []).append(Path(source.path).name)
        for remark in source.remarks:
            by_remark.setdefault(remark, []).append(source.path)
    for description, files in (*by_columns.items(), *by_remark.items()):
        yield f"{listed(files, 3)}: {description}"
