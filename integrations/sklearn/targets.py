"""scikit-learn's targets as a label column, and a model's outputs as classes of their own type."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import column_or_1d

from gramshard.readers.labels import cell_text, label_key, sort_labels
from gramshard.readers.memory.rows import is_missing, plain
from gramshard.runtime.ragged import Array, offsets_of

_LABEL_SETS = (list, tuple, set, frozenset, np.ndarray)
Form = Literal["one", "matrix", "lists"]


@dataclass(frozen=True)
class Targets:
    """The labels of some rows."""

    form: Form  # a class for each row, an indicator matrix, or a collection of classes for each
    classes: Array
    names: list[str]  # what the model calls each class
    places: Array  # all the rows' labels, as positions in `classes`
    lengths: Array  # the number of labels in each row

    @classmethod
    def of(cls, y: Any) -> Self:
        if y is None:
            raise ValueError("TextClassifier requires y to be passed, but the target y is None.")
        if is_multilabel(y):
            matrix = np.asarray(y.toarray() if hasattr(y, "toarray") else y)
            if not np.isin(matrix, (0, 1)).all():
                raise ValueError("A matrix of labels must hold only 0 and 1.")
            classes = np.arange(matrix.shape[1])
            return cls._of_matrix("matrix", classes, getattr(y, "columns", classes), matrix)
        if len(getattr(y, "shape", ())) < 2 and all(isinstance(x, _LABEL_SETS) for x in y):
            binarizer = MultiLabelBinarizer()
            matrix = binarizer.fit_transform(y)
            return cls._of_matrix("lists", binarizer.classes_, binarizer.classes_, matrix)
        # NumPy would turn pandas' nullable integers and booleans into floats.
        is_nullable = hasattr(getattr(y, "dtype", None), "na_value")
        values = column_or_1d(np.array(y.tolist(), object) if is_nullable else y, warn=True)
        if any(map(is_missing, map(plain, set(values.tolist())))):
            raise ValueError("y has a missing label. Drop such rows, as with frame.dropna().")
        values = np.array(values.tolist()) if _holds_numbers(values) else values
        check_classification_targets(values)
        classes, places = np.unique(values, return_inverse=True)
        if len(classes) < 2:
            raise ValueError("y has at most one class, and a classifier needs two.")
        return cls("one", classes, _names_of(classes), places, np.ones(len(places), np.int64))

    @classmethod
    def _of_matrix(cls, form: Form, classes: Array, names: Any, matrix: Array) -> Self:
        rows, places = np.nonzero(matrix)
        return cls(form, classes, _names_of(names), places, np.bincount(rows, None, len(matrix)))

    def added_to(self, table: pa.Table, name: str) -> pa.Table:
        """Add the labels as a Hugging Face `ClassLabel`, so that no class's name is ever parsed.

        The classes are declared in the order that a build gives them when it reads a file.
        """
        declared = self.names if self.form == "matrix" else sort_labels(self.names)
        # Without the leading zero, the list [0, 1] would be read as two flags.
        numbers = {label: f"{at:02}" for at, label in enumerate(declared)}
        labels = pa.array([numbers[label] for label in self.names], pa.string()).take(self.places)
        if self.form != "one":
            labels = pa.LargeListArray.from_arrays(offsets_of(self.lengths), labels)
        features = {"info": {"features": {name: {"names": declared}}}}
        table = table.append_column(name, labels)
        return table.replace_schema_metadata({"huggingface": json.dumps(features)})


def _holds_numbers(values: Array) -> bool:
    """Return whether these are numbers stored as objects, which scikit-learn does not recognize."""
    return values.dtype == object and all(isinstance(x, int | float | np.number) for x in values)


def _names_of(classes: Any) -> list[str]:
    names = [cell_text(plain(label)) for label in classes]
    keys = Counter(map(label_key, names))
    if alike := [name for name in names if keys[label_key(name)] > 1 or not label_key(name)]:
        raise ValueError(
            f"A label cannot be blank, or differ from another only in case or spacing: {alike[:4]}."
            " Rename or merge those classes."
        )
    return names
