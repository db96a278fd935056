import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

from affectscope.inputs import Log
from affectscope.store import Store
from affectscope.store.ingest import ingest as ingest_into
from tests.conftest import lacking
from tests.loopback import free_ports


@pytest.fixture(scope="session")
def postgres():
    """Debian's server, in a temporary folder and on a free loopback port."""
    found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    programs = found[-1].parent if found else lacking("PostgreSQL in /usr/lib/postgresql")
    user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
    port = free_ports(["postgres"])["postgres"]
    with tempfile.TemporaryDirectory() as folder:

        def call(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, capture_output=True)

        if user:
            shutil.chown(folder, user)
        call("initdb", "-U", "tester", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        settings = f"-p {port} -h 127.0.0.1 -k {folder} -c fsync=off"
        call("pg_ctl", "start", "-w", "-l", f"{folder}/log", "-o", settings)
        try:
            yield f"postgresql://tester:hunter2@127.0.0.1:{port}"
        finally:
            call("pg_ctl", "stop", "-m", "immediate")


@pytest.fixture
def postgres_database(postgres):
    """It is dropped at once, since files that reach the disk take a minute to delete at the end."""
    import psycopg

    name = f"test_{uuid.uuid4().hex}"
    with psycopg.connect(f"{postgres}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    yield f"{postgres}/{name}"
    with psycopg.connect(f"{postgres}/postgres", autocommit=True) as connection:
        connection.execute(f"DROP DATABASE IF EXISTS {name} WITH (FORCE)")


@pytest.fixture(params=["sqlite", "postgresql"])
def db(request, tmp_path, monkeypatch):
    """The address of a store that is not there yet. Commands use it by default."""
    address = str(tmp_path / "store.db")
    if request.param == "postgresql":
        address = request.getfixturevalue("postgres_database")
    monkeypatch.setenv("AFFECTSCOPE_DB", address)
    return address


@pytest.fixture
def store(db):
    with Store(db, create=True) as opened:
        yield opened


@pytest.fixture
def ingest(run, db, rules, monkeypatch):
    monkeypatch.setattr("affectscope.cli.options.load_reader", lambda *_, **__: rules)
    return lambda *arguments: run("ingest", *arguments, "--json").json


@pytest.fixture
def chats(examples):
    return examples / "support-chats.jsonl"


@pytest.fixture
def fill(store, rules, write):
    return lambda rows, reader=rules: ingest_into(Log([write("log.jsonl", rows)]), reader, store)
