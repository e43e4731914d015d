"""`gramshard export`."""

from dataclasses import asdict
from typing import Annotated, Literal

import typer
from rich.filesize import decimal

from gramshard.cli import flags
from gramshard.cli.commands.predict import suggest_prediction
from gramshard.cli.terminal import note, say_json
from gramshard.runtime.errors import require


def export(
    model: flags.ModelArgument,
    output: flags.OutputOption,
    quantize: Annotated[
        bool, typer.Option("--quantize", help="Quantize the weights, and prune n-grams.")
    ] = False,
    format: Annotated[
        Literal["gramshard", "huggingface"],
        typer.Option(metavar="NAME", help="bert: huggingface writes a model for transformers."),
    ] = "gramshard",
    max_vocab: Annotated[
        int | None,
        typer.Option(metavar="N", help="fasttext: the n-grams to keep. By default 250,000."),
    ] = None,
    overwrite: flags.OverwriteOption = False,
    json: flags.JsonOption = False,
) -> None:
    """Write a compressed copy of a model, which every command accepts, or one for transformers."""
    require(
        quantize or format == "huggingface",
        "Pass --quantize or --format huggingface. To move a model as it is, copy its folder.",
    )
    require(not quantize or format == "gramshard", "--format huggingface takes no --quantize.")
    from gramshard.trainer.compression import api

    summary = api.export(model, output, format=format, max_vocab=max_vocab, overwrite=overwrite)
    if summary.up_to_date:
        note(f"{output} is already exported from this model. Nothing was done.")
    else:
        before, after = decimal(summary.source_bytes), decimal(summary.bytes)
        note(f"Wrote {output}: {after}, from {before}.", "bold")
        kept = f"kept {summary.ids:,} of {summary.source_ids:,} vocabulary ids"
        note(f"  {kept}" if quantize else "  load it with AutoModelForSequenceClassification")
    if json:
        say_json(asdict(summary))
    if quantize:
        suggest_prediction(output)
