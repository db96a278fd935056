import socket
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest
from sqlalchemy import create_engine, exc, inspect, text

from affectscope.store import schema
from affectscope.store.database import VERSION_TABLE, database_url
from tests.store.logs import differences_from_the_schema, everything_in


def test_the_migrations_make_todays_schema(store):
    assert differences_from_the_schema(store) == []


@pytest.mark.parametrize(
    "command", ["export", "store info", "store delete --tenant a", "store prune --keep-days 1"]
)
def test_only_ingest_creates_a_store(run, db, tmp_path, command):
    assert "affectscope ingest" in run(*command.split()).error
    assert list(tmp_path.iterdir()) == []
    if "://" in db:
        engine = create_engine(database_url(db))
        assert inspect(engine).get_table_names() == []
        engine.dispose()


def test_a_newer_store_is_left_untouched(run, store, chats):
    with store.database.writing() as connection:
        connection.execute(text(f"UPDATE {VERSION_TABLE} SET version_num = '0099'"))
    before = everything_in(store)
    for command in (["ingest", chats, "--reader", "rules"], ["export"]):
        error = run(*command).error
        assert "newer" in error
        assert "hunter2" not in error
    assert everything_in(store) == before


def test_another_programs_file_is_left_untouched(run, write, chats, tmp_path):
    with closing(sqlite3.connect(tmp_path / "theirs.db")) as connection:
        connection.execute("CREATE TABLE orders (id)")
    for path in (tmp_path / "theirs.db", write("notes.txt", "Not a database. " * 20)):
        before = path.read_bytes()
        assert path.name in run("ingest", chats, "--reader", "rules", "--db", path).error
        assert path.read_bytes() == before


@pytest.mark.parametrize(
    "address",
    [
        "postgres://me:hunter2@127.0.0.1:{port}/x",
        "postgresql://me@127.0.0.1:{port}/x?password=hunter2",
        "postgresql://me:a@hunter2@127.0.0.1:{port}/x",
        "postgresql://me:hunter2@127.0.0.1:port/x",
        "postgresql:/me:hunter2@127.0.0.1:{port}/x",
        "me:hunter2@127.0.0.1:{port}/x",
        "postgresql//me:hunter2@127.0.0.1:{port}/x",
        "mysql://me:hunter2@127.0.0.1:{port}/x",
    ],
)
def test_no_message_shows_the_password(run, address):
    with socket.socket() as ours:  # bound and not listening, so it refuses
        ours.bind(("127.0.0.1", 0))
        error = run("export", "--db", address.format(port=ours.getsockname()[1])).error
    assert "--db" in error
    assert "hunter2" not in error


def test_mistakes_with_the_default_store(run, chats, monkeypatch):
    monkeypatch.delenv("AFFECTSCOPE_DB", raising=False)
    run("ingest", chats, "--reader", "rules")
    assert "also an input" in run("export", "-o", "affectscope.db").error
    assert "2026-03-01" in run("export", "--since", "monday").error
    assert "--tenant" in run("store", "delete").error
    assert "--keep-days" in run("store", "prune", "--keep-days", 0).error
    assert "--sample" in run("ingest", chats, "--sample", 10).error
    assert "--fingerprint" in run("audit", "--reader", "rules").error
    info = run("store", "info", "--db", "sqlite:///affectscope.db", "--json").json
    assert info["fingerprints"][0]["conversations"] == 60


def test_an_alert_is_open_only_once(store):
    now = datetime.now(UTC)
    alert = {"key": "k", "fingerprint": "f", "state": "open", "opened": now, "last_seen": now}

    def insert(**more):
        with store.database.writing() as connection:
            connection.execute(schema.alerts.insert(), alert | {"body": {}} | more)

    insert(resolved=now)
    insert()
    with pytest.raises(exc.IntegrityError):
        insert()
