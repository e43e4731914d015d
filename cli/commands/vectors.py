"""`gramshard vectors`."""

import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gramshard.cli import flags
from gramshard.cli.terminal import say_json
from gramshard.runtime.errors import require
from gramshard.runtime.messages import printable
from gramshard.schemas.settings import TransformSettings

if TYPE_CHECKING:
    from gramshard.runtime.ragged import Array


@flags.with_flags(TransformSettings)
def vectors(
    model: flags.ModelArgument,
    texts: Annotated[
        list[str] | None, typer.Argument(metavar="WORD", help="Words, or texts with --sentences.")
    ] = None,
    sentences: Annotated[
        bool, typer.Option("--sentences", help="Print one vector for each whole text.")
    ] = False,
    everything: Annotated[
        bool, typer.Option("--all", help="Print every token, in the format that --vectors reads.")
    ] = False,
    code: flags.CodeOption = None,
    device: flags.DeviceOption = "auto",
    json: flags.JsonOption = False,
    **given: Any,
) -> None:
    """Print the vectors of words, texts or lines of stdin, one per line."""
    require(not (everything and (texts or sentences)), "--all takes no words and no --sentences.")
    from gramshard.inference.classifier import Classifier, load_model
    from gramshard.inference.fasttext.detection import refuse_fasttext_file
    from gramshard.readers.files.streams import stream_line_batches
    from gramshard.storage.paths import as_path

    refuse_fasttext_file(as_path(model), "`vectors`")
    classifier = load_model(model, code, device, given["transform"] if sentences else "none")
    assert isinstance(classifier, Classifier)
    if everything:
        for number, (words, found) in enumerate(classifier.vocabulary_vectors()):
            if number == 0 and not json:
                vocabulary = classifier.stored.vocabulary
                print(vocabulary.first_bigram - vocabulary.reserved, found.shape[1])
            _print(words, found, json, named=True)
        return
    embed = classifier.sentence_vectors if sentences else classifier.word_vectors
    for batch in [texts] if texts else stream_line_batches(sys.stdin.fileno(), None):
        _print(batch, embed(batch), json, named=not sentences)


def _print(texts: Iterable[str], found: "Array", json: bool, named: bool) -> None:
    numbers = " ".join(["%.6g"] * found.shape[1])
    for text, vector in zip(texts, found.tolist(), strict=True):
        if json:
            say_json({"text": text, "vector": vector})
        else:
            print(*([printable(text)] if named else []), numbers % tuple(vector))
    sys.stdout.flush()
