"""`gramshard export`."""

from dataclasses import asdict
from typing import Annotated

import typer
from rich.filesize import decimal

from gramshard.cli.flags import JsonOption, ModelArgument, OutputOption, OverwriteOption
from gramshard.cli.terminal import note, say_json, suggest
from gramshard.runtime.errors import require


def export(
    model: ModelArgument,
    output: OutputOption,
    quantize: Annotated[
        bool, typer.Option("--quantize", help="Round the weights, and drop n-grams of little use.")
    ] = False,
    max_vocab: Annotated[
        int | None,
        typer.Option(metavar="N", help="fastText's n-grams to keep. By default 250,000."),
    ] = None,
    overwrite: OverwriteOption = False,
    json: JsonOption = False,
) -> None:
    """Write a small copy of a model, which every command opens as it does the full one."""
    require(quantize, "Pass --quantize. To move a model as it is, copy its folder.")
    from gramshard.trainer.compression import api

    summary = api.export(model, output, max_vocab=max_vocab, overwrite=overwrite)
    if summary.up_to_date:
        note(f"{output} is already exported from this model. Nothing was done.")
    else:
        note(
            f"Wrote {output}: {decimal(summary.bytes)}, from {decimal(summary.source_bytes)}.",
            "bold",
        )
        note(f"  it keeps {summary.ids:,} of {summary.source_ids:,} ids")
    if json:
        say_json(asdict(summary))
    suggest("predict", output, "some text")
