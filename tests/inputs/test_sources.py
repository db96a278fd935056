import csv
import io
import json
import zipfile
from datetime import datetime

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from affectscope.core.errors import InputError
from affectscope.inputs import Log, sources
from tests.inputs import samples
from tests.inputs.samples import SAID, said

HEADER = ("Conversation", "Role", "Text")


def zipped(members):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content if isinstance(content, bytes) else json.dumps(content))
    return out.getvalue()


def workbook(**sheets):
    book, out = openpyxl.Workbook(write_only=True), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(out)
    return out.getvalue()


def parquet(rows):
    out = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_struct_array(pyarrow.array(rows)), out)
    return out.getvalue()


@pytest.mark.parametrize("sample", [samples.messages, samples.pairs, samples.phoenix_dataframe])
def test_parquet_holds_nested_records(write, sample):
    assert said(Log([write("a.parquet", parquet(sample()))])) == SAID


@pytest.mark.parametrize(
    ("sample", "spell"),
    [
        (samples.messages, json.dumps),
        (samples.pairs, json.dumps),
        (samples.langfuse_traces, json.dumps),
        (samples.langfuse_observations, json.dumps),
        (samples.phoenix_dataframe, repr),
    ],
)
def test_a_table_holds_nested_records_in_its_cells(write, sample, spell):
    rows = [{k: v if isinstance(v, str) else spell(v) for k, v in r.items()} for r in sample()]
    out = io.StringIO()
    writer = csv.DictWriter(out, list({key: 0 for row in rows for key in row}))
    writer.writeheader()
    writer.writerows(rows)
    assert said(Log([write("a.csv", out.getvalue())])) == SAID


def test_typed_cells_become_plain_values(write):
    when = datetime(2026, 3, 25, 10, 30)
    table = write("a.parquet", parquet([{"text": "Hi", "date": when, "stars": float("nan")}]))
    sheet = write("a.xlsx", workbook(a=[("text", "date", "stars"), ("Hi", when)]))
    for chat in Log([table, sheet]):
        assert chat.turns[0].metadata == {"time": "2026-03-25T10:30:00"}


def test_every_sheet_with_speech_is_read(write):
    book = workbook(
        totals=[("month", "count"), ("May", 3)],
        may=[("Support, May",), (), HEADER, *SAID[:4], ()],
        june=[(None, *row) for row in (HEADER, *SAID[4:])],
    )
    log = Log([write("a.xlsx", book)])
    assert said(log) == SAID
    assert "a.xlsx/totals" in log.problems.warnings[0]


def test_a_chatgpt_export_is_read_from_its_zip(write):
    first, second = samples.chatgpt()
    members = {
        "conversations-001.json": [second],
        "conversations-000.json": [{}, first],
        "message_feedback.json": [{"content": "Not a chat."}],
        "uploads/a.csv": b"text\nNor this.",
    }
    log = Log([write("export.zip", zipped(members))])
    assert (said(log), log.problems.skipped) == (SAID, 1)
    assert log.bytes_read == log.total_bytes


def test_an_archive_may_hold_any_container(write):
    rows = [dict(zip(HEADER, row, strict=True)) for row in SAID]
    members = {"a.xlsx": workbook(a=[HEADER, *SAID[:4]]), "b/c.parquet": parquet(rows[4:])}
    log = Log([write("a.zip", zipped(members | {"d.zip": zipped(members), "__MACOSX/e.csv": b""}))])
    assert said(log) == SAID
    assert "d.zip" in log.problems.warnings[0]


@pytest.mark.parametrize("name", ["a.jsonl", "xl/workbook.xml"])
def test_an_archive_has_a_limit(write, monkeypatch, name):
    monkeypatch.setattr(sources, "MAX_UNPACKED_BYTES", 1_000_000)
    with pytest.raises(InputError, match="unpacks to 3 MB, over the limit of 1 MB"):
        list(Log([write("a.zip", zipped({name: b" " * 3_000_000}))]))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.zip", zipped({"a.json": samples.messages()})[:-30], "Cannot unpack"),
        ("a.zip", zipped({"a.png": b"x"}), "holds no log"),
        ("a.xlsx", zipped({"xl/workbook.xml": b"<"}), "damaged workbook"),
        ("a.xlsx", workbook(a=[]), "is empty"),
        ("a.parquet", parquet([{"text": "Hi"}])[:-9], "not Parquet"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_container_is_one_line(write, name, content, cause):
    with pytest.raises(InputError, match=cause):
        list(Log([write(name, content)]))


def test_a_folder_is_read_in_order_and_says_what_it_skipped(write, tmp_path):
    for folder in ("b", "a", ".git"):
        (tmp_path / folder).mkdir()
        write(f"{folder}/log.csv", f"role,text\nuser,{folder}\n")
    others = {
        "logo.png": "x",
        "README.md": "x",
        "notes.txt": "Call Ana.",
        "package.json": '{"v":1}',
    }
    for name, content in others.items():
        write(name, content)
    log = Log([tmp_path])
    assert said(log) == [("a/log.csv:1", "user", "a"), ("b/log.csv:1", "user", "b")]
    assert all(name in " ".join(log.problems.warnings) for name in (*others, ".git"))
    assert [path.name for path in log.files] == ["log.csv", "log.csv", "notes.txt", "package.json"]


def test_a_folder_of_only_plain_text_is_read(write, tmp_path):
    with pytest.raises(InputError, match="holds no log"):
        list(Log([tmp_path]))
    write("a.txt", "Lovely.")
    log = Log([tmp_path])
    assert (said(log), log.problems.warnings) == ([("a.txt:1", None, "Lovely.")], [])
