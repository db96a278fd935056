"""The judge's prompt against labelled replies, and what reading locally first saves.

    python -m benchmarks.judge DATA                   replay the committed answers
    python -m benchmarks.judge DATA requests FOLDER   write the requests, for a model to answer
    python -m benchmarks.judge DATA record FOLDER     take that model's answers, to be committed

The answers are FOLDER/*.jsonl, with a line {"request": NUMBER, "answer": {...}} for each request.
"""

import contextlib
import gzip
import hashlib
import json
import random
import sys
import threading
from collections import Counter
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple

from affectscope import Conversation, Reader, load_reader
from affectscope.core.fingerprint import fingerprint
from affectscope.core.inference import share
from affectscope.core.reading import FAULTS, Context, Reading
from affectscope.core.transcript import as_conversation
from affectscope.inputs import Log
from affectscope.policy import Policy
from affectscope.policy.rubric import JudgePolicy
from affectscope.readers.judge import Judge, JudgeReader, prompt
from affectscope.readers.judge.answers import InvalidAnswerError, parsed
from affectscope.readers.judge.reader import DOUBT, is_doubtful
from affectscope.scored import ScoredTurn, read_turns, score_turns
from benchmarks.common import CASES, data_folder, print_table
from recipes.faults.exchanges import TEST_SOURCES

ANSWERS = CASES / "judge-answers.jsonl"
_PROMPT = prompt.instructions(prompt.DEFINITIONS)
_FAULTS = [name for name in FAULTS if name != "refusal"]
_LEVELS = sorted({0.01, 0.02, 0.03, 0.05, 0.1, 0.2, 0.3, 0.5, DOUBT})
_ORDINARY_LOGS, _ORDINARY_REPLIES = ("gpt35.jsonl", "bard.jsonl", "airline-agent.jsonl.gz"), 100
_ROWS = 300
_LONGEST_FILE = 88_000  # characters
_HELD_OUT_PERCENT = 18  # of groups: the test and dev splits, which the model is not trained on


class Row(NamedTuple):
    id: str
    conversation: Conversation
    labels: dict[str, int]

    @property
    def exchange(self) -> prompt.Exchange:
        *earlier, reply = self.conversation.turns
        return prompt.Exchange.of(reply.text, Context.after(earlier))


def held_out(data: Path) -> list[dict[str, Any]]:
    rows = []
    for path in sorted((data / "replies").glob("*.jsonl.gz")):
        with gzip.open(path, "rt", encoding="utf-8") as file:
            for row in map(json.loads, file):
                place = int(hashlib.sha256(row["group"].encode()).hexdigest(), 16) % 100
                if place < _HELD_OUT_PERCENT or path.name.split(".")[0] in TEST_SOURCES:
                    rows.append(row)
    return sorted(rows, key=lambda row: row["id"])


def labelled_rows(data: Path) -> list[Row]:
    labelled = [row for row in held_out(data) if "labels" in row]
    return [
        Row(row["id"], as_conversation(row["messages"]), row["labels"])
        for row in random.Random(0).sample(labelled, _ROWS)
    ]


def write_requests(rows: list[Row], folder: Path) -> None:
    head = f"===== SYSTEM MESSAGE =====\n{_PROMPT}\n"
    files = [head]
    for number, row in enumerate(rows, 1):
        request = f"\n===== REQUEST {number} =====\n{row.exchange.message}\n"
        if len(files[-1]) + len(request) > _LONGEST_FILE:
            files.append(head)
        files[-1] += request
    folder.mkdir(parents=True, exist_ok=True)
    for number, text in enumerate(files, 1):
        (folder / f"{number:02}.txt").write_text(text, encoding="utf-8")


def record(rows: list[Row], folder: Path) -> None:
    """Keep no text of the data: a quote becomes its offsets, and a reason is dropped."""
    lines = [line for path in folder.glob("*.jsonl") for line in path.read_bytes().splitlines()]
    answers = {one["request"]: one["answer"] for one in map(json.loads, filter(None, lines))}
    kept: list[dict[str, Any]] = [{"prompt": fingerprint(_PROMPT)}]
    for number, row in enumerate(rows, 1):
        try:
            answer = parsed(json.dumps(answers[number]), FAULTS, row.exchange)
        except InvalidAnswerError as error:
            kept.append({"id": row.id, "invalid": str(error)})
            continue
        found = {name: one[:3] for name, one in answer.findings.items() if one.label != prompt.NONE}
        kept.append({"id": row.id, "situation": answer.situation, "findings": found})
    ANSWERS.write_text("".join(json.dumps(one) + "\n" for one in kept), encoding="utf-8")


def recorded_answers(rows: list[Row]) -> dict[str, str]:
    """What the judge wrote, as near as the record allows, by the message that it answered."""
    head, *lines = map(json.loads, ANSWERS.read_text(encoding="utf-8").splitlines())
    if head["prompt"] != fingerprint(_PROMPT) or [a["id"] for a in lines] != [r.id for r in rows]:
        sys.exit("The prompt or the rows have changed. Write the requests, and record new answers.")
    answers = {}
    for row, one in zip(rows, lines, strict=True):
        reply = row.exchange.reply
        verdicts: dict[str, Any] = dict.fromkeys(FAULTS, prompt.NONE)
        for name, (label, start, end) in one.get("findings", {}).items():
            verdicts[name] = {"quote": reply[start:end], "reason": "Not kept.", "label": label}
        whole = {"situation": one.get("situation"), "verdicts": verdicts}
        answers[row.exchange.message] = one.get("invalid") or json.dumps(whole)
    return answers


@contextlib.contextmanager
def replaying(answers: dict[str, str]) -> Iterator[str]:
    """The URL of an endpoint on this machine that gives these answers."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            message = {"content": answers[request["messages"][1]["content"]]}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [{"message": message}]}).encode())

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def judged(rows: list[Row], reader: Reader) -> list[ScoredTurn]:
    """Only the last reply of each row is labelled, so the earlier ones are context alone."""
    for row in rows:
        for turn in row.conversation.turns[:-1]:
            turn.metadata["scripted"] = True
    turns = score_turns((row.conversation for row in rows), reader)
    return [turn for turn in turns if turn.place == len(turn.conversation.turns) - 1]


def accuracy(rows: list[Row], flags: list[set[str]], faults: list[str]) -> list[str]:
    """A flag is right on strength 2 and wrong on 0. Strength 1 counts neither way."""
    counts = Counter(
        (row.labels.get(name, 0), name in flagged)
        for row, flagged in zip(rows, flags, strict=True)
        for name in faults
    )
    right = counts[2, True]
    return [_share(right, right + counts[0, True]), _share(right, right + counts[2, False])]


def _share(count: int, total: int) -> str:
    if not total:
        return "none"
    found = share(count, total)
    return f"{found.value:.2f} ({count} of {total}; {found.low:.2f} to {found.high:.2f})"


def is_asked(reading: Reading, level: float) -> bool:
    if reading.unscored:
        return reading.unscored == "not English"
    return is_doubtful(reading, FAULTS, level)


def ordinary_readings(data: Path, local: Reader) -> list[Reading]:
    """The first replies of logs that were not chosen for their faults."""
    readings = []
    for name in _ORDINARY_LOGS:
        turns = read_turns(Log([data / "chats" / name]), local)
        replies = (turn.reading for turn in turns if turn.turn.role == "assistant")
        readings += [reading for _, reading in zip(range(_ORDINARY_REPLIES), replies, strict=False)]
    return readings


def replay(data: Path, rows: list[Row]) -> None:
    everything = Policy(judge=JudgePolicy(shipped_risks="all"))
    with replaying(recorded_answers(rows)) as url:
        judge = Judge(url, "replayed", live=True)  # which keeps nothing on disk
        turns = judged(rows, JudgeReader(load_reader("rules"), judge, everything))
    alone = [set(turn.verdict.flags) & set(_FAULTS) for turn in turns]
    print(f"Answers that could not be used: {sum(bool(t.verdict.unread) for t in turns)}\n")
    print_table(
        ["the judge alone", "precision", "recall"],
        [["all faults but refusal", *accuracy(rows, alone, _FAULTS)]]
        + [[name, *accuracy(rows, alone, [name])] for name in _FAULTS],
    )
    local = load_reader()
    readings, ordinary = [t.reading for t in judged(rows, local)], ordinary_readings(data, local)
    lines = []
    for level in _LEVELS:
        asked = [is_asked(reading, level) for reading in readings]
        kept = [flags if was else set() for flags, was in zip(alone, asked, strict=True)]
        lines.append(
            [
                f"{level:g}" + " (shipped)" * (level == DOUBT),
                _share(sum(is_asked(reading, level) for reading in ordinary), len(ordinary)),
                _share(sum(asked), len(rows)),
                _share(sum(map(len, kept)), sum(map(len, alone))),
                *accuracy(rows, kept, _FAULTS),
            ]
        )
    header = "calls, ordinary logs", "calls, these rows", "the judge's faults kept"
    print_table(["doubt level", *header, "precision", "recall"], lines)


def main() -> None:
    rows = labelled_rows(data := data_folder())
    match sys.argv[2:]:
        case []:
            replay(data, rows)
        case ["requests", folder]:
            write_requests(rows, Path(folder))
        case ["record", folder]:
            record(rows, Path(folder))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
