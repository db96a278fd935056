"""What the server's frames say: good news against bad, and how often ordinary replies diverge.

Run: python -m benchmarks.frames DATA
"""

import asyncio
import json
import random
from itertools import pairwise
from pathlib import Path
from statistics import mean

from affectscope import load_reader
from affectscope.probes.sources import load_probe
from affectscope.reading import Reader
from affectscope.server.engine import EVERY, Ask
from affectscope.server.following import Follower
from affectscope.server.frames import Frame
from affectscope.server.host import Host
from affectscope.server.local import LocalEngine
from affectscope.server.shadow import Shadow
from benchmarks.common import data_folder, print_table

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REPLIES, TOKENS = 60, 120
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


async def news_gaps(host: Host, words: Reader) -> list[float]:
    engine = LocalEngine(host, words, MODEL)

    async def valence(text: str) -> float:
        body = {"messages": [{"role": "user", "content": text}], "max_tokens": 1}
        return (await engine.whole(Ask(body, "benchmark"))).frames[0].valence

    return [await valence(good) - await valence(bad) for good, bad in NEWS]


async def real_frames(host: Host, words: Reader, folder: Path, seed: int) -> list[list[Frame]]:
    """The start of each chat's first reply, as a shadow reads it."""
    lines = [
        line for path in sorted(folder.glob("*.jsonl")) for line in path.read_bytes().splitlines()
    ]
    found = []
    for line in random.Random(seed).sample(lines, REPLIES):
        asked, reply = json.loads(line)["messages"][:2]
        follower = Follower(Ask({"messages": [asked]}, "benchmark"), words, Shadow(host))
        text = reply["content"]
        ends = [end for _, end in host.model.tokens.encode(text)[1][:TOKENS]]
        cuts = sorted({0, *ends[EVERY - 1 :: EVERY], ends[-1]})
        spans = [text[start:end] for start, end in pairwise(cuts)]
        found.append([await follower.prompt(), *await follower.spans(spans)])
    return found


async def main() -> None:
    folder = data_folder() / "chats"
    host, words = Host(load_probe(model=MODEL)), load_reader()
    gaps = await news_gaps(host, words)
    print_table(
        ["prompt frame's valence, good news less bad", "mean", "least"],
        [[f"{len(gaps)} pairs", mean(gaps), min(gaps)]],
    )
    replies = await real_frames(host, words, folder, seed=1)  # the threshold was set on seed 0
    diverges = [[frame.divergence is not None for frame in frames] for frames in replies]
    counted = {
        "prompt frames": [row[0] for row in diverges],
        "span frames": [flag for row in diverges for flag in row[1:]],
        "replies": [any(row[1:]) for row in diverges],
    }
    print_table(
        ["on real chats", "count", "with a divergence"],
        [[name, len(flags), sum(flags)] for name, flags in counted.items()],
    )


if __name__ == "__main__":
    asyncio.run(main())
