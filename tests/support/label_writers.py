"""Label sets, written in each form that people use. Each takes a path, names and sets."""

import json

import pyarrow as pa
from helpers import write_csv
from pyarrow import parquet
from writers import write_workbook


def text_of(number):
    return f"a note, the one numbered {number}, about the house"


def as_json_lines(make):
    def write(path, names, sets):
        rows = ({"text": text_of(at)} | make(names, own) for at, own in enumerate(sets))
        path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))

    return write


def as_csv(make):
    return lambda path, names, sets: write_csv(
        path, [(text_of(at), make(names, own)) for at, own in enumerate(sets)]
    )


def as_parquet(make):
    def write(path, names, sets):
        rows = [{"text": text_of(at)} | make(names, own) for at, own in enumerate(sets)]
        parquet.write_table(pa.Table.from_pylist(rows), path)

    return write


def as_maps(path, names, sets):
    maps = pa.array([by_name(names, own, int) for own in sets], pa.map_(pa.string(), pa.int8()))
    parquet.write_table(pa.table({"text": [*map(text_of, range(len(sets)))], "label": maps}), path)


def as_pairs(path, names, sets):
    rows = ([text_of(at), {"cats": by_name(names, own, bool)}] for at, own in enumerate(sets))
    path.write_text("\n".join(map(json.dumps, rows)))


def as_lines(joiner, end):
    def write(path, _, sets):
        heads = (joiner.join(f"__label__{label}" for label in own) for own in sets)
        path.write_text("".join(f"{head}{end}{text_of(at)}\n" for at, head in enumerate(heads)))

    return write


def flag_rows(names, sets):
    rows = [[at, text_of(at), *flags(names, own)] for at, own in enumerate(sets)]
    return [["id", "comment", *names], *rows]


def flags(names, own, kind=int):
    return [kind(name in own) for name in names]


def by_name(names, own, kind):
    return dict(zip(names, flags(names, own, kind), strict=True))


def choices(_, own):
    result = [{"type": "choices", "value": {"choices": own}}]
    return {"annotations": [{"id": 1, "result": result}, {"id": 2, "result": result}]}


# Forms that can say "none applies". In those named `by place`, a label is its position.
WITH_EMPTY_SETS = {
    "list.jsonl": as_json_lines(lambda _, own: {"labels": own}),
    "tags.jsonl": as_json_lines(lambda _, own: {"tags": own}),
    "objects.jsonl": as_json_lines(lambda _, own: {"labels": [{"name": x} for x in own]}),
    "by place.jsonl": as_json_lines(lambda names, own: {"label": flags(names, own)}),
    "by place, floats.jsonl": as_json_lines(lambda names, own: {"label": flags(names, own, float)}),
    "cats.jsonl": as_json_lines(lambda names, own: {"cats": by_name(names, own, float)}),
    "sparse.jsonl": as_json_lines(lambda _, own: {"cats": dict.fromkeys(own, True)}),
    "nested.jsonl": as_json_lines(lambda names, own: {"marks": by_name(names, own, bool)}),
    "keys.jsonl": as_json_lines(lambda names, own: by_name(names, own, bool)),
    "label studio.jsonl": as_json_lines(choices),
    "list.parquet": as_parquet(lambda _, own: {"labels": own}),
    "by place.parquet": as_parquet(lambda names, own: {"labels": flags(names, own, bool)}),
    "struct.parquet": as_parquet(lambda names, own: {"cats": by_name(names, own, float)}),
    "map.parquet": as_maps,
    "spacy.jsonl": as_pairs,
    "columns.parquet": as_parquet(lambda names, own: by_name(names, own, bool)),
    "python.csv": as_csv(lambda _, own: repr(own)),
    "tuple.csv": as_csv(lambda _, own: repr(tuple(own))),
    "json.csv": as_csv(lambda _, own: json.dumps(own)),
    "numpy.csv": as_csv(lambda _, own: f"[{' '.join(map(repr, own))}]"),
    "postgres.csv": as_csv(lambda _, own: f"{{{','.join(own)}}}"),
    "dict.csv": as_csv(lambda names, own: repr(by_name(names, own, int))),
    "by place.csv": as_csv(lambda names, own: repr(flags(names, own))),
    "by place, numpy.csv": as_csv(lambda x, own: f"[{' '.join(f'{n}.' for n in flags(x, own))}]"),
    "by place, bare.csv": as_csv(lambda x, own: ",".join(map(str, flags(x, own)))),
    "columns.csv": lambda path, *rows: write_csv(path, flag_rows(*rows), header=None),
    "by place, savetxt.csv": as_csv(
        lambda x, own: f"[{', '.join(f'{n:e}' for n in flags(x, own))}]"
    ),
    "columns.xlsx": lambda path, *rows: write_workbook(path, Rows=flag_rows(*rows)),
}
WITHOUT = {
    **{
        f"joined {n}.csv": as_csv(lambda _, own, x=x: x.join(own))
        for n, x in enumerate(",#|; 、\n")
    },
    "tags.csv": as_csv(lambda _, own: "".join(f"<{x}>" for x in own)),
    "r.csv": as_csv(lambda _, own: f"c({json.dumps(own, ensure_ascii=False)[1:-1]})"),
    "spaced.csv": as_csv(lambda _, own: " / ".join(own)),
    "prefixed.csv": as_csv(lambda _, own: ", ".join(f"__label__{x}" for x in own)),
    "commas.txt": as_lines(", ", " "),
    "glued.txt": as_lines("", " "),
    "comma after.txt": as_lines(",", ","),
    "tab after.txt": as_lines(" ", "\t"),
}
