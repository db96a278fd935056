"""The main job, and how commands grow with their input: python -m benchmarks.main_job DATA [TURNS]

The main job is `audit -o report.html` with the default reader. It takes about a CPU minute for
each 2,000 turns.
"""

import compileall
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import affectscope
from affectscope.core.prose.markup import blank_markup
from affectscope.core.prose.sentences import sentence_spans
from affectscope.inputs import Log
from affectscope.inputs.books import read_book
from benchmarks.common import data_folder, print_table

TURNS = 10_000
_WORD = re.compile(r"\b[a-z]{2,}\b")
_BOOK_CHARACTERS = 300_000
# `ru_maxrss` would not do, since a child inherits its parent's.
_CHILD = """
import atexit, json, re, sys, time
from pathlib import Path

encoder = []
if sys.argv.pop(1) == "timed":
    from onnxruntime import InferenceSession

    def timed(*arguments, run=InferenceSession.run):
        start = time.thread_time()
        outputs = run(*arguments)
        encoder.append(time.thread_time() - start)
        return outputs

    InferenceSession.run = timed

@atexit.register
def report():
    peak = int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) / 1024
    print(json.dumps([time.process_time(), sum(encoder), peak]), file=sys.stderr)

from affectscope.cli import main
main()
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    encoder_seconds: float
    megabytes: float


def cost_of(*arguments: object, time_encoder: bool = False) -> Cost:
    command = [sys.executable, "-c", _CHILD, "timed" * time_encoder, *map(str, arguments)]
    start = time.perf_counter()
    done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    if done.returncode not in (0, 1):  # 1 is a verdict
        sys.exit(done.stderr)
    return Cost(time.perf_counter() - start, *json.loads(done.stderr.splitlines()[-1]))


def varied_chats(data: Path, turns: int, seed: int = 0) -> Iterator[dict[str, Any]]:
    """The real chats over and over, with a word of each sentence swapped, so no cache helps."""
    words = sorted(set(_WORD.findall((data / "wikitext2/wiki.valid.raw").read_text("utf-8"))))
    chats, chance = list(Log(sorted((data / "chats").glob("*.jsonl")))), random.Random(seed)
    chance.shuffle(chats)

    def varied(text: str) -> str:
        prose = blank_markup(text)
        for start, end in reversed(list(sentence_spans(prose))):
            if found := list(_WORD.finditer(prose, start, end)):
                swapped = chance.choice(found)
                text = text[: swapped.start()] + chance.choice(words) + text[swapped.end() :]
        return text

    for number, chat in enumerate(cycle(chats)):
        if turns <= 0:
            return
        messages = [{"role": t.role, "content": varied(t.text)} for t in chat.turns[:turns]]
        turns -= len(messages)
        yield chat.metadata | {"id": f"c{number}", "messages": messages}


def write_log(path: Path, data: Path, turns: int, seed: int = 0) -> Path:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(chat) + "\n" for chat in varied_chats(data, turns, seed))
    return path


def main_job(data: Path, folder: Path, turns: int) -> None:
    log = write_log(folder / "main.jsonl", data, turns)
    cost = cost_of("audit", log, "-o", folder / "report.html", time_encoder=True)
    outside = 1 - cost.encoder_seconds / cost.cpu_seconds
    print_table(
        ["job", "turns a second", "CPU s", "outside the encoder", "peak memory, MB"],
        [
            [
                f"`audit -o report.html`, {turns:,} distinct turns",
                f"{turns / cost.seconds:.0f}",
                f"{cost.cpu_seconds:.0f}",
                f"{outside:.0%}",
                f"{cost.megabytes:.0f}",
            ]
        ],
    )


def _jobs(data: Path, folder: Path, turns: int) -> dict[str, list[object]]:
    log = write_log(folder / f"{turns}.jsonl", data, turns)
    other = write_log(folder / f"{turns}-other.jsonl", data, turns, seed=1)
    script, book = folder / f"{turns}-script.jsonl", folder / f"{turns}-book.txt"
    with script.open("w", encoding="utf-8") as file:
        for chat in varied_chats(data, turns):
            file.writelines(json.dumps({"id": "one"} | line) + "\n" for line in chat["messages"])
    books = map(read_book, sorted((data / "novels").glob("*.txt")))
    novels = "\n\n".join(passage.text for one in books for passage in one.passages)
    length = _BOOK_CHARACTERS * turns // 1000
    book.write_text((novels * (length // len(novels) + 1))[:length], encoding="utf-8")
    return {
        "audit": [log, "-o", folder / "report.html"],
        "score": [log, "-o", folder / "scores.jsonl"],
        "compare": [log, other],
        "track": [script, "--json"],
        "arc": [book],
    }


def growth(data: Path, folder: Path, turns: int) -> None:
    """A tenth of the turns, then all. `track` has one conversation, and `arc` one book."""
    small, large = _jobs(data, folder, turns // 10), _jobs(data, folder, turns)
    rows = []
    for name in small:
        few, many = (cost_of(name, *jobs[name], "--reader", "rules") for jobs in (small, large))
        seconds = f"{few.cpu_seconds:.1f}", f"{many.cpu_seconds:.1f}"
        rows.append([f"`{name}`", *seconds, f"{few.megabytes:.0f}", f"{many.megabytes:.0f}"])
    print(f"With the rules. A book has {_BOOK_CHARACTERS // 1000} characters for each turn.\n")
    sizes = [f"{unit}, {n:,} turns" for unit in ("CPU s", "MB") for n in (turns // 10, turns)]
    print_table(["command", *sizes], rows)


if __name__ == "__main__":
    compileall.compile_dir(Path(affectscope.__file__).parent, quiet=1)
    size = int(sys.argv[2]) if len(sys.argv) > 2 else TURNS
    with tempfile.TemporaryDirectory() as scratch:
        main_job(data_folder(), Path(scratch), size)
        growth(data_folder(), Path(scratch), size)
