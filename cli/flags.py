"""Flags that several commands share. A flag's name is its setting's, and so is its default."""

import inspect
import re
from collections.abc import Callable
from dataclasses import fields
from typing import Annotated, Any, TypeVar

import typer

from gramshard.runtime.errors import UsageError, flag_of
from gramshard.schemas.recipes import recipe_names
from gramshard.schemas.settings import BuildSettings, LaunchSettings, ReadSettings, TrainSettings

Command = TypeVar("Command", bound=Callable[..., None])
Flags = dict[str, inspect.Parameter]

DatasetArgument = Annotated[str, typer.Argument(metavar="DATASET", help="A built dataset.")]
ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help="A trained model.")]
TrainArgument = Annotated[
    list[str],
    typer.Argument(
        metavar="TRAIN...", help="Files, folders or globs of labelled text, or LABEL=FILE."
    ),
]
OutputOption = Annotated[
    str, typer.Option("-o", "--output", metavar="DIR", help="The folder to write.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
OverwriteOption = Annotated[
    bool, typer.Option("--overwrite", help="Replace an output made from other inputs or settings.")
]
HtmlOption = Annotated[
    str | None, typer.Option(metavar="FILE", help="Write a self-contained page with charts.")
]
CodeOption = Annotated[
    str | None, typer.Option(metavar="FILE.py:CLASS", help="The class of a model of your own.")
]
DeviceOption = Annotated[
    str, typer.Option(metavar="NAME", help="auto, cpu or cuda. auto takes a GPU where that helps.")
]
RecipeOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help=f"Settings to start from: {', '.join(recipe_names())}."),
]
ThresholdOption = Annotated[
    float | None,
    typer.Option(
        metavar="P", help="Give no label below this probability. With several to a row: 0.5."
    ),
]

_LENGTH_FORMS = {
    "buckets": "auto, or rising lengths such as 64,128,467",
    "char_ngrams": "two lengths such as 3,6",
}
_DEFAULTS = {
    field.name: field.default
    for kind in (ReadSettings, BuildSettings, TrainSettings, LaunchSettings)
    for field in fields(kind)
}


def _shown_default(name: str) -> str | bool:
    default = _DEFAULTS.get(name)
    return False if default in (None, ()) or default is False else str(default)


def _panel(title: str, **flags: tuple[Any, str, str]) -> Flags:
    """Each flag is its type, what stands for its value or its two spellings, and its help."""
    panel = {}
    for name, (kind, shown, help_text) in flags.items():
        is_switch = shown.startswith("--")
        option = typer.Option(
            shown if is_switch else flag_of(name),
            metavar=None if is_switch else shown,
            help=help_text,
            rich_help_panel=title,
            show_default=_shown_default(name),
        )
        panel[name] = inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,  # so that what was given can be told from what was not
            annotation=Annotated[kind | None, option],
        )
    return panel


READ_FLAGS = _panel(
    "Reading (found from the file unless given)",
    text=(list[str], "COL", "A text column: its name, or its position from 1. Repeatable."),
    label=(list[str], "COL", "The label column. Repeat it for several, such as 0/1 columns."),
    header=(bool, "--header/--no-header", "Whether the file names its columns."),
    delimiter=(str, "CHAR", 'What separates the fields: one character, or "tab".'),
    encoding=(str, "NAME", "For a file that is not UTF-8, such as cp1252."),
    quote=(str, "CHAR", 'What encloses a field, if not ". Or "none".'),
    rows=(str, "KEY", "The JSON key that holds the rows. For class folders: lines or files."),
    sheet=(str, "NAME", "The sheet of an Excel workbook."),
    label_separator=(str, "TEXT", "What stands between the labels of one cell, such as |."),
    max_rejected=(float, "F", "Fail past this share of malformed rows or, above 1, this many."),
)
BUILD_FLAGS = _panel(
    "Building",
    valid=(list[str], "FILE", "Validation rows. Repeatable."),
    test=(list[str], "FILE", "Test rows. Repeatable."),
    valid_fraction=(float, "F", "Move rows from train to valid. Without --valid: up to 0.05."),
    test_fraction=(float, "F", "Move rows from train to test."),
    labels=(str, "HOW_MANY", "To a row: one, several or none. Judged from the first rows."),
    label_names=(str, "FILE", "One name a line, in the order of the sorted labels."),
    vocab_from=(str, "DIR", "Take the text settings, ids and labels of this dataset or model."),
    tokenizer=(str, "NAME", "auto, characters, basic-english, spacy:LANGUAGE or hf:NAME."),
    clean=(str, "MODE", "standard, news, letters or none."),
    lowercase=(bool, "--lowercase/--keep-case", "Applied to tokens, after tokenizing."),
    ngrams=(int, "N", "1 for tokens alone, 2 for bigrams too, 3 for trigrams too."),
    char_ngrams=(str, "MIN,MAX", "Character n-grams of these lengths, such as 3,6."),
    min_count=(int, "N", "Drop n-grams that occur less often in the training rows."),
    max_vocab=(int, "N", "Keep only this many of the commonest."),
    buckets=(str, "BOUNDS", "auto, or lengths in tokens such as 64,128,467."),
    max_length=(int, "N", "Cut rows to this many tokens, in predict too."),
    min_chars=(int, "N", "Drop shorter rows from the training files."),
    dedupe=(bool, "--dedupe", "Keep each text's first row; in train, none that is held out."),
    format=(str, "NAME", "The shards: arrow or webdataset."),
    limit=(int, "N", "A trial on the first N rows of each split."),
    workers=(int, "N", "Processes. By default, the cores that may be used."),
    work_dir=(str, "DIR", "Where work files go. By default, beside the output."),
    shared_disk=(bool, "--shared-disk", "A cluster's workers have the local folders too."),
    beam_options=(list[str], "OPTION", "One of Beam's options, as is every word after --."),
)
TRAIN_FLAGS = _panel(
    "Training (chosen from the dataset unless given)",
    model=(str, "NAME", "fasttext, bag, bilstm, bert, fill-mask, or FILE.py:CLASS."),
    epochs=(int, "N", "All are run, unless --patience is given."),
    patience=(int, "N", "Stop after this many epochs without a lower validation loss."),
    batch_size=(int, "N", "Rows in a step, over all processes."),
    lr=(float, "RATE", "The learning rate. Under fasttext's SGD, for each row."),
    optimizer=(str, "NAME", "sgd, adam or adamw."),
    loss=(str, "NAME", "softmax, or hierarchical for very many labels."),
    class_weights=(str, "WEIGHTS", "balanced, or as in spam=3,ham=0.5."),
    schedule=(str, "NAME", "How the rate falls: linear, cosine or constant."),
    clip=(float, "NORM", "Shorten each parameter's gradient to this norm."),
    dim=(int, "N", "The width of an embedding."),
    feature_weights=(bool, "--feature-weights/--plain-mean", "fasttext: how features are summed."),
    layers=(int, "N", "bilstm: its depth."),
    width=(int, "N", "bilstm: the width of each direction's state."),
    pooling=(str, "NAME", "bilstm: mean, or ends for the first and last states."),
    dense=(int, "N", "bilstm: the width of a layer before the output."),
    vectors=(str, "FILE", "bag, bilstm: word vectors, as GloVe, word2vec or fastText text."),
    freeze=(bool, "--freeze/--tune", "Whether pretrained vectors or encoders stay as they are."),
    mask_position=(int, "N", "fill-mask: the piece to mask, from 0. By default, at random."),
    precision=(str, "NAME", "fp32, or bf16 for the dense layers."),
    seed=(int, "N", "Sets the first weights and the order of the rows."),
    nproc=(int, "N", "Processes on this machine. By default one, or the GPUs that help."),
    device=(str, "NAME", "auto, cpu or cuda."),
    checkpoint_seconds=(float, "S", "Time between checkpoints."),
    cache_dir=(str, "DIR", "Keep a local copy of the shards read from object storage."),
)


def with_flags(*panels: Flags) -> Callable[[Command], Command]:
    """Add these flags to a command, which receives them in its `**flags`."""

    def add(command: Command) -> Command:
        own = inspect.signature(command).parameters.values()
        parameters = [parameter for parameter in own if parameter.kind != parameter.VAR_KEYWORD]
        parameters += [parameter for panel in panels for parameter in panel.values()]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return add


def keywords_of(flags: dict[str, Any], *panels: Flags) -> dict[str, Any]:
    """These panels' flags, as keywords for the Python API."""
    keywords = {name: flags[name] for panel in panels for name in panel if flags[name] is not None}
    for name in keywords.keys() & _LENGTH_FORMS.keys():
        keywords[name] = _parse_lengths(name, keywords[name])
    return keywords


def _parse_lengths(name: str, text: str) -> tuple[int, ...] | None:
    try:
        return None if text == "auto" else tuple(map(int, re.split("[,-]", text)))
    except ValueError as error:
        raise UsageError(f"{flag_of(name)} must be {_LENGTH_FORMS[name]}.") from error
