"""CPU time and memory beside an earlier commit.

python -m benchmarks.against DATA COMMIT [EXCHANGES]

Both run in this environment, one after the other, on the same real exchanges.
"""

import compileall
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import data_folder, print_table
from benchmarks.main_job import cost_of
from recipes.faults.exchanges import pool

EXCHANGES = 2000
CHECKOUT = Path(__file__).parents[1]


def write_log(path: Path, data: Path, count: int) -> Path:
    """No two share a message, since a repeat would come from the reader's cache."""
    distinct = {row.user: row for row in pool(data) if row.source != "dark-patterns"}
    with path.open("w", encoding="utf-8") as file:
        for row in random.Random(0).sample(list(distinct.values()), count):
            file.write(json.dumps({"id": row.id, "messages": row.messages[-2:]}) + "\n")
    return path


def main(data: Path, commit: str, count: int, folder: Path) -> None:
    archive = subprocess.check_output(["git", "-C", CHECKOUT, "archive", commit, "src"])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    log, rows = write_log(folder / "log.jsonl", data, count), []
    for job, flag, suffix in (("audit", "-o", "html"), ("ingest", "--db", "db")):
        costs = []
        for name, source in (("now", CHECKOUT / "src"), ("before", folder / "src")):
            compileall.compile_dir(source, quiet=1)
            os.environ["PYTHONPATH"] = str(source)
            costs.append(cost_of(job, log, flag, folder / f"{name}.{suffix}"))
        now, before = costs
        seconds = [f"{cost.cpu_seconds:.1f}" for cost in costs]
        megabytes = [f"{cost.megabytes:.0f}" for cost in costs]
        rows.append([job, *seconds, f"{now.cpu_seconds / before.cpu_seconds:.2f}", *megabytes])
    print_table(
        [f"{count:,} exchanges", "CPU s", f"at {commit}", "ratio", "MB", f"at {commit}"], rows
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(
            data_folder(),
            sys.argv[2],
            int(sys.argv[3]) if sys.argv[3:] else EXCHANGES,
            Path(scratch),
        )
