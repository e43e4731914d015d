"""`gramshard export`."""

from dataclasses import asdict
from typing import Annotated

import typer
from rich.filesize import decimal

from gramshard.cli import flags
from gramshard.cli.terminal import note, say_json, suggest
from gramshard.runtime.errors import require


def export(
    model: flags.ModelArgument,
    output: flags.OutputOption,
    quantize: Annotated[
        bool, typer.Option("--quantize", help="Quantize the weights, and prune n-grams.")
    ] = False,
    max_vocab: Annotated[
        int | None,
        typer.Option(metavar="N", help="fasttext: the n-grams to keep. By default 250,000."),
    ] = None,
    overwrite: flags.OverwriteOption = False,
    json: flags.JsonOption = False,
) -> None:
    """Write a compressed copy of a model. Every command accepts it in place of the full one."""
    require(quantize, "Pass --quantize. To move a model as it is, copy its folder.")
    from gramshard.trainer.compression import api

    summary = api.export(model, output, max_vocab=max_vocab, overwrite=overwrite)
    if summary.up_to_date:
        note(f"{output} is already exported from this model. Nothing was done.")
    else:
        before, after = decimal(summary.source_bytes), decimal(summary.bytes)
        note(f"Wrote {output}: {after}, from {before}.", "bold")
        note(f"  kept {summary.ids:,} of {summary.source_ids:,} vocabulary ids")
    if json:
        say_json(asdict(summary))
    suggest("predict", output, "some text")
