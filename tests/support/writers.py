"""(text, label) rows in each format, written by that format's usual library."""

import json

import openpyxl
import pyarrow as pa
from helpers import write_csv
from pyarrow import parquet


def as_objects(rows):
    return [{"id": at, "label": label, "text": text} for at, (text, label) in enumerate(rows)]


def write_json_lines(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in as_objects(rows)))


def write_json(path, rows):
    path.write_text(json.dumps(as_objects(rows), indent=2, ensure_ascii=False), encoding="utf-8")


def write_parquet(path, rows):
    parquet.write_table(pa.Table.from_pylist(as_objects(rows)), path, row_group_size=7)


def write_arrow(path, rows, new_writer=pa.ipc.new_file):
    table = pa.Table.from_pylist(as_objects(rows))
    with new_writer(path, table.schema) as writer:
        writer.write_table(table, max_chunksize=7)


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    workbook.remove(workbook.active)
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet.iter_rows() for cell in row if cell.data_type == "f"):
            cell.data_type = "s"  # it was meant as text
    workbook.save(path)
    return path


def write_fasttext(path, rows):
    lines = (f"__label__{label} {' '.join(text.split())}\n" for text, label in rows)
    path.write_text("".join(lines), encoding="utf-8")


def write_class_folders(path, rows):
    """Read back in the same order only if the rows are sorted by label."""
    for at, (text, label) in enumerate(rows):
        (path / str(label)).mkdir(parents=True, exist_ok=True)
        (path / str(label) / f"{at}.txt").write_text(text, encoding="utf-8")


WRITERS = {
    "a.csv": write_csv,
    "semicolons.csv": lambda path, rows: write_csv(path, rows, delimiter=";"),
    "a.tsv": lambda path, rows: write_csv(path, rows, delimiter="\t"),
    "a.jsonl": write_json_lines,
    "a.json": write_json,
    "a.parquet": write_parquet,
    "a.feather": write_arrow,
    "stream.arrow": lambda path, rows: write_arrow(path, rows, pa.ipc.new_stream),
    "a.xlsx": lambda path, rows: write_workbook(path, Rows=[("text", "label"), *rows]),
    "a.txt": write_fasttext,
    "classes": write_class_folders,
}


def write(folder, name, rows):
    WRITERS[name](folder / name, rows)
    return folder / name
