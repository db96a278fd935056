"""Addresses, connections, transactions and migration. No failure shows a password."""

import contextlib
import os
import re
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Row,
    Select,
    Table,
    bindparam,
    create_engine,
    event,
    exc,
    func,
    inspect,
    make_url,
    select,
    text,
)
from sqlalchemy.exc import ArgumentError

from affectscope.core.errors import AffectscopeError, ConfigError, require_extra
from affectscope.store import schema

VERSION_TABLE = "affectscope_version"
_WRITE_LOCK = int.from_bytes(b"affects")
_SECONDS_TO_WAIT = 60  # for another writer
_PRAGMAS = ("foreign_keys=ON", "secure_delete=ON", "cache_size=-16000", "wal_autocheckpoint=8000")
_creating = threading.Lock()  # closing a file drops every lock that the process holds on it
_migrating = threading.Lock()  # Alembic keeps its context in a global

_FORMS = "Give a file's path, or postgresql://USER:PASSWORD@HOST/NAME."
_SECONDS_TO_CONNECT = "5"

Item = TypeVar("Item")
_MOST_PARAMETERS = 5000


class StoreError(AffectscopeError):
    """The database cannot be reached, read or written."""


class UnreachableError(StoreError):
    """A failure that may pass."""


class Database:
    def __init__(self, address: str | os.PathLike[str], *, create: bool) -> None:
        url = database_url(address)
        self.name, self.is_file = shown(url), url.drivername == "sqlite"
        if self.is_file:
            self._check_path(create)
        self._engine = create_engine(
            url,
            hide_parameters=True,
            pool_pre_ping=not self.is_file,
            connect_args={"timeout": _SECONDS_TO_WAIT} if self.is_file else {},
        )
        if self.is_file:
            event.listen(self._engine, "connect", _set_up_sqlite)
        self._writer = threading.Lock()
        try:
            self._open(create)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._engine.dispose()

    @contextlib.contextmanager
    def reading(self) -> Iterator[Connection]:
        """One snapshot, which blocks no writer."""
        with self._connection() as connection:
            if self.is_file:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextlib.contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction. Writers take turns on a single lock, so none can deadlock."""
        with self._writer, self._connection() as connection:
            if self.is_file:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql(f"SET LOCAL lock_timeout = '{_SECONDS_TO_WAIT}s'")
                connection.execute(select(func.pg_advisory_xact_lock(_WRITE_LOCK)))
            yield connection
            connection.commit()

    def rewrite(self) -> None:
        """Rows that SQLite moves between pages leave copies, which `secure_delete` misses."""
        if self.is_file:
            with self._writer, self._connection() as connection:
                connection.exec_driver_sql("VACUUM")

    def scrub(self) -> bool:
        """Empty SQLite's journal of what was deleted. False if a reader still holds it."""
        if not self.is_file:
            return True
        with self._connection() as connection:
            return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()

    @contextlib.contextmanager
    def _connection(self) -> Iterator[Connection]:
        try:
            with self._engine.connect() as connection:
                yield connection
        except exc.IntegrityError:
            raise  # the caller's own business
        except (exc.DBAPIError, exc.TimeoutError) as error:
            cause = str(getattr(error, "orig", "too many connections")).strip().partition("\n")[0]
            cause = " ".join(cause.rpartition("failed: ")[2].removeprefix("FATAL:").split())
            where = "the file and its disk" if self.is_file else "that the server is up"
            raise UnreachableError(
                f"Cannot use the store {self.name}: {cause}. Check --db, and {where}."
            ) from None

    def _check_path(self, create: bool) -> None:
        if os.path.isdir(self.name):  # noqa: PTH112 (never raises)
            raise StoreError(f"{self.name} is a folder. Give --db the name of a file.")
        if not create and not os.path.exists(self.name):  # noqa: PTH110
            raise self._missing()
        if create:
            self._create_private()

    def _create_private(self) -> None:
        """SQLite gives its side files the permissions of this one."""
        path = Path(self.name).resolve()
        with _creating, contextlib.suppress(OSError):  # connecting fails too, and says why
            if not path.exists():
                path.touch(0o600)
            elif path.is_file() and not path.stat().st_size:
                path.chmod(0o600)

    def _missing(self) -> StoreError:
        return StoreError(
            f"There is no store at {self.name}. Fill one with `affectscope ingest LOG`, "
            "or name another with --db."
        )

    def _open(self, create: bool) -> None:
        with self.reading() as connection:
            version = self._version(connection)
        if version == schema.VERSION:
            return
        if version is None and not create:
            raise self._missing()
        if self.is_file:
            self._use_write_ahead_log()
        with self.writing() as connection:
            if self._version(connection) != schema.VERSION:  # another writer may have been first
                _migrate(connection)
        if version is not None:  # the credentials that a migration drops must leave the file
            with contextlib.suppress(UnreachableError):  # a full disk; the store is sound
                self.rewrite()
            self.scrub()

    def _version(self, connection: Connection) -> str | None:
        tables = set(inspect(connection).get_table_names())
        if VERSION_TABLE not in tables:
            if tables if self.is_file else tables & schema.metadata.tables.keys():
                raise StoreError(
                    f"{self.name} holds another program's tables. Give --db a database of its own."
                )
            return None
        version = str(connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}")))
        if not (version.isdecimal() and 0 < int(version) <= int(schema.VERSION)):
            raise StoreError(
                f"A newer affectscope wrote {self.name}: it has version {version}, and this one "
                f"reads up to {schema.VERSION}. Upgrade affectscope."
            )
        return version

    def _use_write_ahead_log(self) -> None:
        # SQLite does not wait for its lock here, as it does elsewhere.
        with self._connection() as connection:
            for _ in range(100):
                with contextlib.suppress(exc.OperationalError):
                    connection.exec_driver_sql("PRAGMA journal_mode=WAL").all()
                    return
                time.sleep(0.02)
            connection.exec_driver_sql("PRAGMA journal_mode=WAL").all()


def _set_up_sqlite(connection: sqlite3.Connection, record: object) -> None:
    connection.isolation_level = None  # `reading` and `writing` say how a transaction begins
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _migrate(connection: Connection) -> None:
    with _migrating:
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"connection": connection, "version_table": VERSION_TABLE})
        folder = str(Path(__file__).with_name("migrations"))
        config.set_main_option("script_location", folder.replace("%", "%%"))
        command.upgrade(config, schema.VERSION)


def database_url(given: str | os.PathLike[str]) -> URL:
    """No message repeats `given`, which may hold a password."""
    given = os.fspath(given)
    if not re.search(r"://|^postgres(ql)?:|\bpassword=|^[^/\\]+:[^\\]*@|^postgres(ql)?//", given):
        return _file(given)
    try:
        url = make_url(given)
    except (ArgumentError, ValueError):
        raise ConfigError(f"--db is not a valid URL. {_FORMS}") from None
    kind = url.get_backend_name()
    if kind == "sqlite" and not url.host:
        return _file(url.database or "")
    if kind not in ("postgres", "postgresql"):
        raise ConfigError(f"--db takes SQLite or PostgreSQL only. {_FORMS}")
    if given.count("@") > 1:
        raise ConfigError("--db has more than one @. In a name or a password, write it as %40.")
    require_extra("postgres", "A store in PostgreSQL", "psycopg")
    usual = {"connect_timeout": _SECONDS_TO_CONNECT, "client_encoding": "utf8"}
    return url.set(drivername="postgresql+psycopg", query={**usual, **url.query})


def _file(path: str) -> URL:
    if path in ("", ":memory:"):
        raise ConfigError(f"--db names no file. {_FORMS}")
    return URL.create("sqlite", database=str(Path(path).expanduser()))


def shown(url: URL) -> str:
    if url.drivername == "sqlite":
        return str(url.database)
    return str(URL.create("postgresql", url.username, None, url.host, url.port, url.database))


def chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    rest = iter(items)
    while chunk := list(islice(rest, size)):
        yield chunk


def rows_among(
    connection: Connection,
    query: Select[*tuple[Any, ...]],
    column: ColumnElement[Any],
    values: Iterable[object],
) -> Iterator[Row[*tuple[Any, ...]]]:
    query = query.where(column.in_(bindparam("among", expanding=True)))
    for chunk in chunks(values, _MOST_PARAMETERS):
        yield from connection.execute(query, {"among": chunk}).all()


def insert_rows(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        connection.execute(table.insert(), rows)


def update_rows(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """Each row is found by its primary key."""
    keys = table.primary_key.columns.keys()
    query = table.update().where(*(table.c[key] == bindparam(f"at_{key}") for key in keys))
    if rows:
        renamed = [{f"at_{k}" if k in keys else k: v for k, v in row.items()} for row in rows]
        connection.execute(query, renamed)
