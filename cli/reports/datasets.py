"""The terminal output of `inspect` and `diff`."""

from collections.abc import Iterable
from itertools import groupby
from typing import Any

from gramshard.cli.terminal import say, say_table
from gramshard.inspection.findings import find_problems
from gramshard.inspection.scores import describe_outcome, score_tables
from gramshard.inspection.tables import ReportTable, dataset_tables, describe_dataset, text_bar
from gramshard.schemas.manifest import Manifest
from gramshard.schemas.score_manifest import ScoreManifest
from gramshard.schemas.statistics import Statistics

_TOPICS = ("settings", "inputs", "rows", "labels", "vocabulary", "lengths")


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        say(line)


def print_dataset(manifest: Manifest, statistics: Statistics | None) -> None:
    print_lines(describe_dataset(manifest))
    tables = dataset_tables(manifest, statistics)
    if statistics:
        bins = [(f"up to {bound:,}", n) for bound, n in statistics.lengths["train"].histogram]
        tables.insert(2, _histogram("length", "tokens", bins))
    if statistics and statistics.targets:
        bins = [(f"from {start:.4g}", n) for start, n in statistics.targets["train"].histogram]
        tables.insert(2, _histogram("target", "target", bins))
    for table in tables:
        _print_table(table)
    findings = find_problems(manifest, statistics)
    if not findings:
        print_lines(["", "Findings: none"])
    for is_minor, group in groupby(findings, lambda finding: finding.is_minor):
        print_lines(["", "Minor findings, each under 1%" if is_minor else "Findings"])
        for finding in group:
            say(f"- {finding.summary} {finding.advice}")
            print_lines(f"    {x}" for x in finding.examples[: 1 if is_minor else None])


def print_scores(scores: ScoreManifest) -> None:
    print_lines([f"scored by the model {scores.model}", *describe_outcome(scores)])
    for table in score_tables(scores):
        _print_table(table)


def print_shard(shard: dict[str, Any]) -> None:
    print_lines(f"{name}: {x}" for name, x in shard.items() if not isinstance(x, dict))
    rows = [[label, f"{count:,}"] for label, count in shard["label_counts"].items()]
    if rows:
        _print_table(ReportTable("Classes", ["label", "rows"], rows))
    if kept := [[name, str(values)[:200]] for name, values in shard.get("columns", {}).items()]:
        _print_table(ReportTable("Kept columns", ["name", "first values"], kept, is_text=True))


def print_changes(changes: dict[str, Any]) -> None:
    say("The two hold the same rows and ids." if changes["same"] else "The datasets differ.")
    for topic in filter(changes.get, _TOPICS):
        rows = [[name, *map(_cell, values)] for name, values in changes[topic].items()]
        _print_table(ReportTable(topic.capitalize(), ["", "A", "B"], rows))
    for side, key in (("A", "tokens_removed"), ("B", "tokens_added")):
        if count := changes[key]["count"]:
            examples = " ".join(changes[key]["commonest"])
            print_lines(["", f"Tokens only in {side}: {count:,}, such as {examples}"])
    if not changes["same"] and not any(changes[topic] for topic in _TOPICS if topic != "inputs"):
        say("All counts match, so some rows differ in their content or order.")


def _print_table(table: ReportTable) -> None:
    print_lines(["", table.title])
    say_table(table.header, table.rows, table.is_text)


def _histogram(subject: str, unit: str, bins: list[tuple[str, int]]) -> ReportTable:
    most = max(rows for _, rows in bins)
    cells = [[name, f"{rows:,}", text_bar(rows, most)] for name, rows in bins]
    return ReportTable(f"Training rows by {subject}", [unit, "rows", ""], cells, is_text=True)


def _cell(value: Any) -> str:
    return "-" if value is None else f"{value:,}" if type(value) is int else str(value)
