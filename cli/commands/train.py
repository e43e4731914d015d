"""`gramshard train`, and `gramshard run`, which builds first and evaluates after."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from gramshard.cli import flags
from gramshard.cli.commands.build import build_dataset
from gramshard.cli.commands.evaluate import report_evaluation
from gramshard.cli.commands.predict import suggest_prediction
from gramshard.cli.terminal import note, say_json, suggest
from gramshard.runtime.errors import NoHeldOutRowsError, require
from gramshard.schemas.recipes import with_recipe
from gramshard.schemas.registry import MODELS
from gramshard.schemas.settings import BUILD_GROUPS, TRAIN_GROUPS
from gramshard.schemas.train_settings import LaunchSettings, TrainSettings

if TYPE_CHECKING:
    from gramshard.storage.paths import AnyPath
    from gramshard.trainer import TrainResult


@flags.with_flags(*TRAIN_GROUPS, common="model epochs batch_size lr nproc device")
def train(
    dataset: flags.DatasetArgument,
    output: flags.OutputOption,
    recipe: flags.RecipeOption = None,
    overwrite: flags.OverwriteOption = False,
    json: flags.JsonOption = False,
    **given: Any,
) -> None:
    """Train a classifier on a dataset. An interrupted run continues where it stopped."""
    from gramshard.schemas.dataset import Dataset
    from gramshard.storage.paths import as_path

    has_held_out = len(Dataset(dataset).manifest.splits) > 1
    result = _train_model(as_path(dataset), as_path(output), recipe, overwrite, given)
    if result.rank != 0:
        return
    if json:
        say_json(result.summary.model_dump() | {"up_to_date": result.up_to_date})
    if has_held_out:
        suggest("eval", output, dataset, *_loading_flags(given))
    else:
        suggest_prediction(output, *_loading_flags(given))


@flags.with_flags(*BUILD_GROUPS, *TRAIN_GROUPS, common="text label test tokenizer model epochs")
def run(
    train: flags.TrainArgument,
    output: flags.OutputOption,
    recipe: flags.RecipeOption = None,
    overwrite: flags.OverwriteOption = False,
    json: flags.JsonOption = False,
    **given: Any,
) -> None:
    """Build a dataset in DIR/dataset, train a model in DIR/model, and evaluate it."""
    from gramshard.schemas.dataset import Dataset
    from gramshard.storage.paths import as_path

    dataset, model = as_path(output) / "dataset", as_path(output) / "model"
    chosen = with_recipe(recipe, "train", flags.keywords_of(given, *TRAIN_GROUPS))
    LaunchSettings.take_from(chosen)  # checks them before the build
    settings = TrainSettings.take_from(chosen)
    _check_run(as_path(output), recipe, settings, given)
    if not settings.model_entry.needs_labels:
        given["labels"] = given["labels"] or "none"
    build_dataset(train, dataset, recipe, overwrite, given, meanwhile=_load_trainer)
    _train_model(dataset, model, recipe, overwrite, given)
    if len(Dataset(dataset).manifest.splits) > 1:
        options = _code_of(given) | {"device": given["device"] or "auto"}
        try:
            report_evaluation(model, dataset, None, json, options)
        except NoHeldOutRowsError as error:
            note(str(error))
    else:
        note("No row was held out, so the model is not evaluated. Pass --test or --valid-fraction.")
    suggest_prediction(model, *_loading_flags(given))


def _load_trainer() -> None:
    from gramshard.runtime.jit import start_numba

    import_module("gramshard.trainer.training.api")
    start_numba()


def _code_of(given: dict[str, Any]) -> dict[str, str]:
    return {} if given["model"] in (None, *MODELS) else {"code": given["model"]}


def _loading_flags(given: dict[str, Any]) -> list[str]:
    needed = _code_of(given) | {"transform": given.get("transform")}
    return [f"--{name}={value}" for name, value in needed.items() if value]


def _check_run(
    output: "AnyPath", recipe: str | None, settings: TrainSettings, given: dict[str, Any]
) -> None:
    """Raise now, before the slow build, for anything that would stop the training."""
    from gramshard.readers.word_vectors import vector_width
    from gramshard.schemas.manifest import Manifest
    from gramshard.schemas.model_manifest import ModelManifest
    from gramshard.storage.output import check_empty
    from gramshard.storage.paths import as_path

    require("LOCAL_RANK" not in os.environ, "Build once, then start `train` under torchrun.")
    if settings.vectors:
        vector_width(as_path(settings.vectors))
    chosen = with_recipe(recipe, "build", flags.keywords_of(given, *BUILD_GROUPS))
    has_encoder = chosen.get("tokenizer", "").startswith("hf:") or given["vocab_from"]
    require(
        has_encoder or not settings.model_entry.needs_encoder,
        f"--model {settings.model} needs --tokenizer hf:NAME, which also names its encoder.",
    )
    if not Manifest.exists_in(output / "dataset"):
        check_empty(output, allowed=("dataset", "model"))
    if not ModelManifest.exists_in(output / "model"):
        check_empty(output / "model")


def _train_model(
    dataset: "AnyPath",
    output: "AnyPath",
    recipe: str | None,
    overwrite: bool,
    given: dict[str, Any],
) -> "TrainResult":
    from gramshard import trainer
    from gramshard.cli.reports.summaries import describe_training

    keywords = flags.keywords_of(given, *TRAIN_GROUPS)
    result = trainer.train(
        dataset, output, recipe=recipe, overwrite=overwrite, progress=True, **keywords
    )
    if result.rank != 0:
        return result
    if result.up_to_date:
        note(f"{output} is already trained on this dataset with these settings. Nothing was done.")
    else:
        headline, *details = describe_training(output, result.summary)
        note(headline, "bold")
        for line in details:
            note(f"  {line}")
    return result
