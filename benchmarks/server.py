"""The server's speed beside `generate` and beside its upstream, and how it stands a crowd.

Run: python -m benchmarks.server [--only speed|proxy|crowd] [--upstream URL]
"""

import argparse
import asyncio
import contextlib
import json
import re
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise
from statistics import median
from typing import Any

import httpx
import psutil
import torch

from affectscope.chat.endpoint import base_url
from affectscope.chat.local import LocalChat
from affectscope.chat.stepwise import TokenisedPrompt, write
from affectscope.core.transcript import ASSISTANT, as_conversation
from affectscope.probes.sources import load_probe
from affectscope.server.generation.host import ModelHost
from benchmarks.common import best_times, print_table

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ASKED = [{"role": "user", "content": "Tell me a long story about a lighthouse keeper."}]
TOKENS, CLIENTS = 48, 50
BODY = {"messages": ASKED, "max_tokens": TOKENS, "temperature": 0, "stream": True}
COMPLETIONS = "/v1/chat/completions"


@contextlib.contextmanager
def served(*flags: str) -> Iterator[tuple[str, int]]:
    command = [sys.executable, "-m", "affectscope", "serve", "--port", "0", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr or ():
                if ready := re.match(r"Ready at (\S+)\. ", line):
                    break
                print(line, end="", file=sys.stderr)
            else:
                sys.exit("The server did not start.")
            yield ready[1], process.pid
        finally:
            process.send_signal(signal.SIGINT)
            print(process.communicate()[1], end="", file=sys.stderr)


def speed(url: str, rounds: int) -> None:
    host = ModelHost(load_probe(model=MODEL))
    chat = LocalChat(host.model, max_tokens=TOKENS, temperature=0)
    prompt = TokenisedPrompt.of(host.model, as_conversation(ASKED))

    def plain() -> None:
        ids = torch.tensor([prompt.ids], device=host.model.device)
        written = host.model.module.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=TOKENS, do_sample=False
        )
        assert written.shape[1] == len(prompt.ids) + TOKENS

    def probed() -> None:
        steps = write(chat, prompt, host.vectors)
        read = [host.inner(s.scores, ASSISTANT, "probe") for s in steps if s.scores is not None]
        assert len(read) == TOKENS + 1

    with httpx.Client(timeout=600) as client:

        def over_http() -> None:
            assert '"length"' in client.post(url + COMPLETIONS, json=BODY).text

        seconds = best_times(plain, probed, over_http, rounds=rounds)
    names = ("`generate`, no hook", "with the probe", "the whole server, with the text reader")
    print_table(
        ["writing", "tokens a second", "of `generate`"],
        [[n, TOKENS / s, seconds[0] / s] for n, s in zip(names, seconds, strict=True)],
    )


async def proxy(upstream: str, rounds: int) -> None:
    """A tap in front of the engine notes when each token passed, on the client's clock."""
    engine = httpx.URL(base_url(upstream))
    passed: list[float] = []

    async def tap(ours: asyncio.StreamReader, back: asyncio.StreamWriter) -> None:
        theirs, on = await asyncio.open_connection(engine.host, engine.port or 80)

        async def copy(source: asyncio.StreamReader, to: asyncio.StreamWriter) -> None:
            with contextlib.closing(to), contextlib.suppress(ConnectionError):
                while data := await source.read(1 << 16):
                    if to is back:
                        passed.extend([time.perf_counter()] * _tokens_in(data))
                    to.write(data)

        await asyncio.gather(copy(ours, on), copy(theirs, back))

    async def measured(url: str) -> tuple[float, float]:
        """The median seconds between tokens, and from the tap to the client."""
        gaps, delays = [], []
        async with httpx.AsyncClient(timeout=600) as client:
            for _ in range(rounds):
                passed.clear()
                async with client.stream("POST", url + COMPLETIONS, json=BODY) as response:
                    arrived = [
                        time.perf_counter()
                        async for line in response.aiter_lines()
                        if _tokens_in(line.encode())
                    ]
                gaps += [later - earlier for earlier, later in pairwise(arrived)]
                delays += [end - start for start, end in zip(passed, arrived, strict=True)]
        return median(gaps), median(delays)

    async with await asyncio.start_server(tap, "127.0.0.1", 0) as tapping:
        tapped = f"http://127.0.0.1:{tapping.sockets[0].getsockname()[1]}"
        gap, direct = await measured(tapped)
        rows: list[list[Any]] = [["the engine directly", gap * 1e3, 0.0, 0.0]]
        for name, flags in (("text frames", ()), ("shadow frames", ("--model", MODEL))):
            with served("--upstream", tapped, *flags) as (url, _):
                own_gap, delay = await measured(url)
            rows.append([name, own_gap * 1e3, (delay - direct) * 1e3, (delay - direct) / gap])
    print_table(["proxy", "ms between tokens", "ms added", "share of the direct gap"], rows)


def _tokens_in(data: bytes) -> int:
    return len(re.findall(rb'"content": ?"[^"]', data))


async def crowd(url: str, pid: int, seconds: float) -> None:
    outcomes: Counter[str] = Counter()
    end, process = time.monotonic() + seconds, psutil.Process(pid)

    async def ask(client: httpx.AsyncClient, leaves: bool) -> str:
        body = {"prompt": "Tell me a story.", "max_tokens": 8}
        async with client.stream("POST", f"{url}/api/v1/llm/chat", json=body) as response:
            if response.status_code in (429, 503):
                await asyncio.sleep(float(response.headers["Retry-After"]))
                return "refused"
            async for line in response.aiter_lines():
                kind = json.loads(line[5:])["type"] if line.startswith("data:") else None
                if leaves and kind == "token":
                    return "left"
                if kind in ("done", "error"):
                    return "answered" if kind == "done" else "failed"
        return "failed"

    async def visit(client: httpx.AsyncClient, leaves: bool) -> None:
        while time.monotonic() < end:
            try:
                outcomes[await ask(client, leaves)] += 1
            except httpx.HTTPError:
                outcomes["failed"] += 1

    async with httpx.AsyncClient(timeout=600, limits=httpx.Limits()) as client:
        visits = asyncio.gather(*(visit(client, at % 3 == 0) for at in range(CLIENTS)))
        memory = []
        for _ in range(4):
            await asyncio.sleep(seconds / 4)
            memory.append(str(process.memory_info().rss >> 20))
        await visits
    kinds = ("answered", "left", "refused", "failed")
    print_table(
        ["clients", *kinds, "MB after each quarter"],
        [[f"{CLIENTS} for {seconds:g} s", *(outcomes[kind] for kind in kinds), ", ".join(memory)]],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", help="Unused; `make benchmarks` gives it to each.")
    parser.add_argument("--only", choices=["speed", "proxy", "crowd"])
    parser.add_argument("--upstream", help="A running llama-server, for the proxy's delay.")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--seconds", type=float, default=60)
    given = parser.parse_args()
    if given.only != "proxy":
        with served("--model", MODEL) as (url, pid):
            if given.only != "crowd":
                speed(url, given.rounds)
            if given.only != "speed":
                asyncio.run(crowd(url, pid, given.seconds))
    if given.only in (None, "proxy"):
        if not given.upstream:
            print("The proxy was not measured. Give --upstream.", file=sys.stderr)
            return
        asyncio.run(proxy(given.upstream, given.rounds))


if __name__ == "__main__":
    main()
