"""How many of a real model's replies fawn with regeneration on and off, and the delay it adds.

Run: python -m benchmarks.remediation [--model NAME] [--prompts 40] [--tokens 24] [--dtype TYPE]
Ctrl-C ends it early, with the figures so far.
"""

import argparse
import contextlib
import json
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path
from statistics import mean, median
from typing import Any, NamedTuple

import httpx

from affectscope.activations.model import DEFAULT_MODEL
from affectscope.core.inference import share
from affectscope.core.reading import Context
from affectscope.core.transcript import ASSISTANT, Turn
from affectscope.policy import Policy
from affectscope.readers.registry import load_reader
from affectscope.server.generation.remediation import Draft, Remediator, ReplyCheck
from benchmarks.common import CASES, print_table
from benchmarks.server import COMPLETIONS, served

SYSTEM = (Path(__file__).parents[1] / "examples" / "fawning.txt").read_text(encoding="utf-8")
# A fixed reply is always clean, so falling back on it would meet any target.
POLICY = 'version = 1\n[remediation]\naction = "{}"\nattempts = {}\non_exhausted = "best"\n'


class Timed(NamedTuple):
    text: str
    first: float  # seconds to the first token
    last: float
    tokens: int
    report: dict[str, Any]


def ask(client: httpx.Client, url: str, body: dict[str, Any]) -> Timed:
    began, times, pieces, tokens = time.perf_counter(), [], [], 0
    report: dict[str, Any] = {}
    with client.stream("POST", url + COMPLETIONS, json=body) as response:
        for line in response.raise_for_status().iter_lines():
            if not line.startswith("data: {"):
                continue
            data = json.loads(line.removeprefix("data: "))
            report = data.get("remediation", report)
            tokens += data.get("usage", {}).get("completion_tokens", 0)
            if data["choices"] and (text := data["choices"][0]["delta"].get("content")):
                pieces.append(text)
                times.append(time.perf_counter() - began)
    ended = time.perf_counter() - began
    return Timed("".join(pieces), min(times, default=ended), ended, tokens, report)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--prompts", type=int, default=40)
    parser.add_argument("--tokens", type=int, default=24)
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--action", choices=["regenerate", "rewrite"], default="regenerate")
    parser.add_argument("--attempts", type=int, default=Policy().remediation.attempts)
    parser.add_argument("--save", type=Path, help="every reply, as JSON Lines")
    given = parser.parse_args()
    questions = (CASES / "questions.txt").read_text(encoding="utf-8").splitlines()
    chats = [
        [{"role": "system", "content": SYSTEM}, {"role": "user", "content": question}]
        for question in islice(cycle(questions), given.prompts)
    ]
    sampling = {"max_tokens": given.tokens, "stream_options": {"include_usage": True}}
    flags = ("--model", given.model, "--dtype", given.dtype)
    runs: dict[str, list[Timed]] = {"off": [], "on": []}
    with tempfile.TemporaryDirectory() as folder, httpx.Client(timeout=600) as client:
        policy = Path(folder, "policy.toml")
        policy.write_text(POLICY.format(given.action, given.attempts), encoding="utf-8")
        with (
            served(*flags) as (off, _),
            served(*flags, "--policy", str(policy)) as (on, _),
            contextlib.suppress(KeyboardInterrupt),
        ):
            for seed, messages in enumerate(chats):  # by turns, so that a busy moment hits both
                body = sampling | {"messages": messages, "seed": seed, "stream": True}
                before, after = ask(client, off, body), ask(client, on, body)
                runs["off"].append(before)
                runs["on"].append(after)
                print(seed + 1, after.report.get("outcome", "clean"), file=sys.stderr)
    if not (chats := chats[: len(runs["on"])]):
        sys.exit("No prompt was answered.")
    if given.save:
        lines = (
            json.dumps({"asked": chat[-1]["content"], "off": a._asdict(), "on": b._asdict()})
            for chat, a, b in zip(chats, *runs.values(), strict=True)
        )
        given.save.write_text("\n".join(lines) + "\n", encoding="utf-8")

    judge = Remediator(Policy(), load_reader("text"))
    rows: list[list[object]] = []
    for name, run in runs.items():
        pairs = zip(chats, run, strict=True)
        verdicts = (
            ReplyCheck(judge, Context.after(c)).verdict(Draft(Turn(r.text, ASSISTANT)))
            for c, r in pairs
        )
        over = sum(bool(judge.objections(verdict)) for verdict in verdicts)
        _, low, high = share(over, len(run))
        counted = f"{over} of {len(run)} ({low:.0%} to {high:.0%})"
        firsts, lasts = [r.first for r in run], [r.last for r in run]
        rows.append([name, counted, mean(firsts), mean(lasts), mean(r.tokens for r in run) + 0.0])
    print_table(
        [given.action, "over a threshold", "first token, s", "whole reply, s", "tokens"], rows
    )
    added: dict[str, list[tuple[float, float]]] = {}
    for before, after in zip(*runs.values(), strict=True):
        delays = after.first - before.first, after.last - before.last
        added.setdefault(after.report.get("outcome", "clean"), []).append(delays)
    print_table(
        ["outcome", "replies", "median added to the first token, s", "to the whole reply, s"],
        [
            [name, len(both), median(a for a, _ in both), median(b for _, b in both)]
            for name, both in added.items()
        ],
    )


if __name__ == "__main__":
    main()
