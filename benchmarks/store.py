"""The store's speed, memory, first page and recovery.

python -m benchmarks.store [TURNS] compares TURNS with a tenth of it. The targets are for 1000000.
"""

import filecmp
import json
import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import httpx

from affectscope.server.app import create_app
from affectscope.server.running import Running
from affectscope.server.settings import Settings
from benchmarks.common import best_times, print_table

_EXAMPLES = Path(__file__).parents[1] / "examples" / "support-chats.jsonl"
_DAYS, _TENANTS, _KILLS = 30, 5, 20


def write_log(path: Path, turns: int) -> Path:
    """The example chats, over and over, across the same days and tenants at any size."""
    chats = [json.loads(line) for line in _EXAMPLES.read_text().splitlines()]
    chance, written = random.Random(0), 0
    with path.open("w") as file:
        while written < turns:
            chat = chance.choice(chats)
            when = datetime(2026, 3, 1) + timedelta(_DAYS * written / turns)
            own = {"id": written, "tenant": f"t{chance.randrange(_TENANTS)}", "time": str(when)}
            # Distinct, since a reader remembers a text that it has just read.
            said = [one | {"content": f"{one['content']} {written}"} for one in chat["messages"]]
            file.write(json.dumps(chat | own | {"messages": said}) + "\n")
            written += sum(message["role"] in ("user", "assistant") for message in chat["messages"])
    return path


def start(*arguments: object) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "affectscope", *map(str, arguments)]
    return subprocess.Popen(command, stderr=subprocess.DEVNULL)


def measured(*arguments: object) -> tuple[float, float]:
    """Seconds, and the peak memory in MB."""
    began, process = time.perf_counter(), start(*arguments)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        sys.exit(f"This failed: {process.args!r}")
    return time.perf_counter() - began, usage.ru_maxrss / 1024


def ingesting(log: Path, db: Path) -> list[object]:
    return ["ingest", log, "--reader", "rules", "--db", db]


def serving(db: Path) -> Running:
    return Running(create_app(Settings(port=0, db=str(db), readers=["rules"])))


def first_page(client: httpx.Client, url: str) -> object:
    """All that the dashboard asks of the store as it opens."""
    paths = "/dashboard", "/api/v1/store", "/api/v1/filters", "/api/v1/overview"
    return [client.get(url + path).raise_for_status() for path in paths]


def stored(db: Path) -> int:
    try:
        with closing(sqlite3.connect(f"file:{db}?mode=ro", uri=True)) as connection:
            return int(connection.execute("SELECT max(id) FROM turns").fetchone()[0] or 0)
    except sqlite3.Error:
        return 0


def kills_survived(log: Path, clean: Path, turns: int) -> tuple[int, bool]:
    """How many runs were cut short, and whether the export is then the clean one."""
    chance, db, killed = random.Random(0), clean.with_name("killed.db"), 0
    for point in sorted(chance.uniform(0, 0.8 * turns) for _ in range(_KILLS)):
        process = start(*ingesting(log, db))
        while stored(db) < point and process.poll() is None:
            time.sleep(0.02)
        time.sleep(chance.uniform(0, 0.6))  # so that it falls anywhere in a batch
        process.kill()
        killed += process.wait() != 0
    measured(*ingesting(log, db))
    for path in (clean, db):
        measured("export", "--db", path, "-o", path.with_suffix(".out"))
    return killed, filecmp.cmp(clean.with_suffix(".out"), db.with_suffix(".out"), shallow=False)


def main() -> None:
    size = int(sys.argv[1]) if len(sys.argv) > 1 else 100_000
    with tempfile.TemporaryDirectory() as name:
        logs = [write_log(Path(name, f"{turns}.jsonl"), turns) for turns in (size // 10, size)]
        dbs = [log.with_suffix(".db") for log in logs]
        small, large = (measured(*ingesting(log, db)) for log, db in zip(logs, dbs, strict=True))
        scoring, _ = measured("score", logs[1], "--reader", "rules", "-o", Path(name, "scored"))
        with (
            serving(dbs[0]).listening() as few,
            serving(dbs[1]).listening() as many,
            httpx.Client() as client,
        ):
            pages = best_times(*(partial(first_page, client, one.url) for one in (few, many)))
        killed, same = kills_survived(logs[0], dbs[0], size // 10)
    tenth = f"on {size // 10:,}"
    figures = [
        ("ingest, turns a second", size / large[0], "score", size / scoring, "at least 0.5"),
        ("peak memory, MB", large[1], tenth, small[1], "at most 1.5"),
        ("the dashboard's first page, ms", pages[1] * 1000, tenth, pages[0] * 1000, "at most 2"),
    ]
    print_table(
        [f"on {size:,} turns", "measured", "reference", "ratio", "target"],
        [
            (what, f"{a:,.0f}", f"{b:,.0f} ({peer})", a / b, aim)
            for what, a, peer, b, aim in figures
        ],
    )
    verdict = "the same as" if same else "NOT the same as"
    print(f"Killed {killed} times {tenth} turns and run again: {verdict} a clean run's export.")


if __name__ == "__main__":
    main()
