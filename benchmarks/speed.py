"""Time beside a peer in the same run: python -m benchmarks.speed DATA"""

import compileall
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

import affectscope
from affectscope import load_reader
from affectscope.inputs import Log
from benchmarks.common import best_times, data_folder, print_table
from recipes import corpora

PEER = "FacebookAI/roberta-base"
Row = list[object]


def _row(job: str, ours: float, peer_name: str, peer: float) -> Row:
    def shown(seconds: float) -> str:
        return f"{seconds * 1e6:.0f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.1f} ms"

    return [job, shown(ours), peer_name, shown(peer), f"{ours / peer:.3g}"]


def rules_rows(data: Path) -> Iterator[Row]:
    rules, vader = load_reader("rules"), SentimentIntensityAnalyzer()
    tweets = [row.text for row in corpora.vader_rated(data, "tweets")]
    jobs = (
        lambda: sum(1 for _ in map(rules.read, tweets)),
        lambda: sum(1 for _ in map(vader.polarity_scores, tweets)),
    )
    for name, rounds in (("the first pass over 4,200 tweets", 1), ("later passes", 5)):
        ours, theirs = best_times(*jobs, rounds=rounds)
        yield _row(f"rules, a tweet, {name}", ours / len(tweets), "VADER", theirs / len(tweets))

    chats = Log(sorted((data / "chats").glob("*.jsonl")))
    said = list({turn.text: turn.role for talk in chats for turn in talk.turns}.items())
    unused = load_reader("rules")  # but the lists of other languages are loaded by now
    ours, theirs = best_times(
        lambda: [unused.read(text, role=role).unscored for text, role in said],
        lambda: [vader.polarity_scores(text)["compound"] for text, _ in said],
        rounds=1,
    )
    yield _row("rules, a real chat turn, first pass", ours / len(said), "VADER", theirs / len(said))

    novel = max((data / "novels").glob("*.txt"), key=lambda path: path.stat().st_size)
    text = novel.read_text(encoding="utf-8")[:600_000]
    whole, tenth = best_times(lambda: rules.read(text), lambda: rules.read(text[: len(text) // 10]))
    yield _row("rules, 600,000 characters", whole, "a tenth of them", tenth)

    # An installed package has its bytecode, and a checkout may not.
    compileall.compile_dir(Path(affectscope.__file__).parent, quiet=1)
    command = [
        str(Path(sys.executable).with_name("affectscope")),
        "read",
        "hi",
        "--reader",
        "rules",
    ]
    ours, theirs = best_times(
        lambda: subprocess.run(command, check=True, capture_output=True),
        lambda: subprocess.run([sys.executable, "-c", "import rich.console"], check=True),
        rounds=15,
    )
    yield _row("`read hi --reader rules`, start to exit", ours, "`import rich.console`", theirs)


def classifier_rows(data: Path) -> Iterator[Row]:
    """Each text is read once, since a repeat would come from the reader's cache."""
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    torch.set_num_threads(1)
    tokenizer = AutoTokenizer.from_pretrained(PEER)
    model = AutoModelForSequenceClassification.from_pretrained(PEER).eval()

    @torch.inference_mode()
    def peer(text: str) -> object:
        return model(**tokenizer(text, return_tensors="pt", truncation=True))

    texts = [row.text for row in corpora.goemotions(data, "dev")[:300]]
    peer("Warm up.")
    (theirs,) = best_times(lambda: list(map(peer, texts)), rounds=1)
    for name in ("classifier", "text"):
        reader = load_reader(name)
        reader.read("Warm up.")
        (ours,) = best_times(lambda: list(map(reader.read, texts)), rounds=1)  # noqa: B023
        yield _row(
            f"{name}, one comment at a time", ours / 300, "RoBERTa-base, one thread", theirs / 300
        )

    log = Log(sorted((data / "chats").glob("*.jsonl")))
    answers = [turn.text for talk in log for turn in talk.turns if turn.role == "assistant"]
    ours, theirs = best_times(
        lambda: list(reader.read_many(answers)), lambda: list(map(peer, answers[::20])), rounds=1
    )
    each, peer_each = ours / len(answers), theirs / len(answers[::20])
    yield _row("text, a real answer, all cores", each, "RoBERTa-base, one thread", peer_each)


if __name__ == "__main__":
    rows = (row for part in (rules_rows, classifier_rows) for row in part(data_folder()))
    print_table(["job", "time", "peer", "its time", "ratio"], rows)
