"""Connections, transactions and migration. Every failure is one line, with no password."""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from sqlalchemy import Connection, create_engine, event, exc, func, inspect, select, text

from affectscope.core.errors import AffectscopeError
from affectscope.store import schema
from affectscope.store.address import database_url, shown

VERSION_TABLE = "affectscope_version"
_WRITE_LOCK = int.from_bytes(b"affects")
_SECONDS_TO_WAIT = 60  # for another writer
_PRAGMAS = ("foreign_keys=ON", "secure_delete=ON", "cache_size=-16000", "wal_autocheckpoint=8000")
_migrating = threading.Lock()  # Alembic keeps its context in a global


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
