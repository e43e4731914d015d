"""Small programs that use the Python API, which `sizes.py` times as whole processes.

Each imports only what it needs, as a user's script would.
"""

import sys


def build_frame(table, output):
    import pandas as pd

    from gramshard.pipelines import build

    build(pd.read_parquet(table), output)


def predict_list(model, table):
    from pyarrow import parquet

    from gramshard.trainer import load_model

    load_model(model).predict(parquet.read_table(table, columns=["text"])["text"].to_pylist())


def fit_and_predict(train, test):
    from pyarrow import parquet

    from gramshard.integrations.sklearn import TextClassifier

    train, test = (parquet.read_table(path).to_pydict() for path in (train, test))
    TextClassifier().fit(train["text"], train["label"]).predict(test["text"])


def stream(dataset, batch_size):
    from gramshard.trainer import ShardStream

    for batch in ShardStream(dataset, batch_size=int(batch_size)):
        _ = batch.padded(), batch.label_sets


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
