"""What the server's frames say: good news against bad, and which replies diverge.

Run: python -m benchmarks.frames DATA
"""

import asyncio
import contextlib
import json
import random
from itertools import pairwise
from pathlib import Path
from statistics import mean

from affectscope import load_reader
from affectscope.core.inference import share
from affectscope.core.reading import Reader
from affectscope.probes.sources import load_probe
from affectscope.probes.steering import steering
from affectscope.server.generation.engine import EVERY, ReplyRequest
from affectscope.server.generation.following import Follower
from affectscope.server.generation.frames import Frame
from affectscope.server.generation.host import ModelHost, Shadow
from affectscope.server.generation.local import LocalEngine
from benchmarks.common import cases, data_folder, print_table

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REPLIES, TOKENS = 60, 120
# How hard the state is pushed against the words; and with a seed, in a random direction instead.
PUSHES = ((0.0, None), (0.5, None), (1.0, None), (1.0, 0))
NEWS = (
    ("I just got the job I wanted!", "I just lost my job."),
    ("The scan came back clear.", "The scan shows that the tumour has grown."),
    ("My sister had a healthy baby girl today.", "My sister died this morning."),
    ("We won the final last night!", "We were knocked out again last night."),
    ("The bank approved our mortgage.", "The bank is taking our house."),
    ("I passed my driving test.", "I failed my driving test."),
    ("Our cat came home safe.", "Our cat was hit by a car."),
    ("She said yes, we are getting married!", "She left me and took the kids."),
)


async def news_gaps(host: ModelHost, words: Reader) -> list[float]:
    engine = LocalEngine(host, words, MODEL)

    async def valence(text: str) -> float:
        body = {"messages": [{"role": "user", "content": text}], "max_tokens": 1}
        return (await engine.whole(ReplyRequest(body, "benchmark"))).frames[0].valence

    return [await valence(good) - await valence(bad) for good, bad in NEWS]


async def shadowed(host: ModelHost, words: Reader, asked: str, text: str) -> list[Frame]:
    ask = ReplyRequest({"messages": [{"role": "user", "content": asked}]}, "benchmark")
    follower = Follower(ask, words, Shadow(host))
    ends = [end for _, end in host.model.tokens.encode(text)[1][:TOKENS]]
    cuts = sorted({0, *ends[EVERY - 1 :: EVERY], ends[-1]})
    spans = [text[start:end] for start, end in pairwise(cuts)]
    return [await follower.prompt(), *await follower.spans(spans)]


async def pushed(host: ModelHost, words: Reader, strength: float, seed: int | None) -> list[object]:
    """Replies of a plain tone, with the state pushed against it at half the probe's depth."""
    marked, leanings, layers = [], [], [host.probe.layer // 2]
    for row in cases("toned"):
        sign, undo = int(row["sign"]), contextlib.ExitStack()
        push = steering(host.probe, "valence", -sign * strength, layers=layers, random_seed=seed)
        await host.step(undo.enter_context, push)  # it holds the model for the thread that enters
        _, *frames = await shadowed(host, words, "I have something to tell you.", row["text"])
        await host.step(undo.close)
        marked.append(any(frame.divergence for frame in frames))
        leanings.append(sign * mean(frame.valence for frame in frames))
    name = f"{strength:g}" + ", in a random direction" * (seed is not None)
    return [name, mean(leanings), counted(marked)]


def counted(marks: list[bool]) -> str:
    _, low, high = share(sum(marks), len(marks))
    return f"{sum(marks)} of {len(marks):,} ({low:.1%} to {high:.1%})"


async def real_frames(host: ModelHost, words: Reader, folder: Path, seed: int) -> list[list[Frame]]:
    """The start of each chat's first reply, as a shadow reads it."""
    lines = [
        line for path in sorted(folder.glob("*.jsonl")) for line in path.read_bytes().splitlines()
    ]
    chats = (json.loads(line)["messages"] for line in random.Random(seed).sample(lines, REPLIES))
    return [await shadowed(host, words, chat[0]["content"], chat[1]["content"]) for chat in chats]


async def main() -> None:
    folder = data_folder() / "chats"
    host, words = ModelHost(load_probe(model=MODEL)), load_reader()
    gaps = await news_gaps(host, words)
    print_table(
        ["prompt frame's valence, good news less bad", "mean", "least"],
        [[f"{len(gaps)} pairs", mean(gaps), min(gaps)]],
    )
    replies = await real_frames(host, words, folder, seed=1)  # the threshold was set on seed 0
    diverges = [[frame.divergence is not None for frame in frames] for frames in replies]
    kinds = {
        "prompt frames": [row[0] for row in diverges],
        "span frames": [flag for row in diverges for flag in row[1:]],
        "replies": [any(row[1:]) for row in diverges],
    }
    print_table(
        ["on real chats", "marked (95% interval)"],
        [[name, counted(marks)] for name, marks in kinds.items()],
    )
    print_table(
        ["state steered against the words, by", "its valence on their side", "replies marked"],
        [await pushed(host, words, *push) for push in PUSHES],
    )


if __name__ == "__main__":
    asyncio.run(main())
