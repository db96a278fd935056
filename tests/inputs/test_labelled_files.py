import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from affectscope.core.errors import InputError
from affectscope.inputs.labelled import read_labelled
from affectscope.inputs.records import Problems

ROWS = [("How I miss it.", True), ("It shuts at six.", False)]
READ = [("How I miss it.", "true"), ("It shuts at six.", "false")]


def test_parquet(tmp_path):
    table = pyarrow.Table.from_pylist([{"text": text, "label": label} for text, label in ROWS])
    pyarrow.parquet.write_table(table, path := tmp_path / "rows.parquet")
    assert [row[:2] for row in read_labelled(path, Problems())] == READ
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match="damaged"):
        read_labelled(path, Problems())


def test_a_workbook_gives_the_sheet_with_the_columns_and_names_the_rest(tmp_path):
    book = openpyxl.Workbook()
    for number in range(9):
        book.active.append(["Note", number])
    sheet = book.create_sheet("Rows")
    for row in [("Coded by", "me"), ("Line", "Fond"), *ROWS]:
        sheet.append(row)
    book.save(path := tmp_path / "rows.xlsx")
    rows = read_labelled(path, problems := Problems(), "Line", "Fond")
    assert [row[:2] for row in rows] == READ
    assert problems.warnings == [f"Read {path}/Rows, and left out {path}/Sheet."]


def test_an_empty_column_is_called_empty(write):
    with pytest.raises(InputError, match="'text' is empty"):
        read_labelled(write("rows.jsonl", [{"text": None, "label": "yes"}]), Problems())


def test_a_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="Name one file"):
        read_labelled(tmp_path, Problems())
