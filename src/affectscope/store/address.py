"""What `--db` takes, and how it is shown."""

import os
import re
from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from affectscope.core.errors import ConfigError, require_extra

_FORMS = "Give a file's path, or postgresql://USER:PASSWORD@HOST/NAME."
_SECONDS_TO_CONNECT = "5"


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
