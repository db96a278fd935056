"""The public data sets, read from a folder, with ratings put on affectscope's scales."""

import csv
import html
import json
import re
import zlib
from pathlib import Path
from typing import NamedTuple

from affectscope.core.reading import EMOTIONS, RESTING_AROUSAL

WRITTEN = Path(__file__).parent / "text"
XED_LABELS = ("anger", "anticipation", "disgust", "fear", "joy", "sadness", "surprise", "trust")
VADER_SETS = {
    "tweets": "tweets",
    "movies": "movieReviewSnippets",
    "products": "amazonReviewSnippets",
    "editorials": "nytEditorialSnippets",
}


class Rated(NamedTuple):
    text: str
    ratings: dict[str, float]


class Labelled(NamedTuple):
    text: str
    labels: tuple[str, ...]


def held_out(text: str, one_in: int = 5) -> bool:
    """A fixed share of any set that has no split of its own."""
    return zlib.crc32(text.encode()) % one_in == 0


def tsv(path: Path) -> list[dict[str, str]]:
    """A table of this project's own text, in which `\\n` stands for a line break."""
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    return [
        {key: cell.replace("\\n", "\n") if key == "text" else cell for key, cell in row.items()}
        for row in rows
    ]


def written(name: str) -> list[dict[str, str]]:
    return tsv(WRITTEN / f"{name}.tsv")


def emobank(data: Path, split: str) -> list[Rated]:
    """The divisors put plain good or bad news near ±0.5, and flat text at rest."""
    return [
        Rated(
            row["text"],
            {
                "valence": (float(row["V"]) - 3) / 1.4,
                "arousal": RESTING_AROUSAL + (float(row["A"]) - 2.9) / 1.8,
                "dominance": (float(row["D"]) - 3.05) / 1.2,
            },
        )
        for row in _csv(data / "emobank/emobank.csv")
        if row["split"] == split
    ]


def vader_rated(data: Path, name: str) -> list[Rated]:
    rows = _fields(data / f"vader/{VADER_SETS[name]}_GroundTruth.txt")
    return [Rated(html.unescape(row[2]), {"valence": float(row[1]) / 4}) for row in rows]


def open_lexicons(data: Path) -> dict[str, float]:
    """The mean of VADER's and AFINN's valence for each entry, in -1..1."""
    ratings: dict[str, list[float]] = {}
    for path, top in (("vader/vader_lexicon.txt", 4), ("afinn/AFINN-en-165.txt", 4.5)):
        for word, rating, *_ in _fields(data / path):
            ratings.setdefault(word.lower(), []).append(float(rating) / top)
    return {word: sum(values) / len(values) for word, values in ratings.items()}


def goemotions(data: Path, split: str) -> list[Labelled]:
    names = (data / "goemotions/labels.txt").read_text(encoding="utf-8").split()
    return [
        Labelled(text, tuple(names[int(number)] for number in numbers.split(",")))
        for text, numbers, _ in _fields(data / f"goemotions/{split}.tsv")
    ]


def xed(data: Path) -> list[Labelled]:
    """Film subtitles. Only the emotional rows space out their punctuation, so that is undone."""
    emotional = [
        Labelled(
            re.sub(r" (?=[.,!?;:])", "", text),
            tuple(XED_LABELS[int(number) - 1] for number in numbers.split(",")),
        )
        for text, numbers in _fields(data / "xed/en-annotated.tsv")
    ]
    return emotional + [Labelled(row[1], ("neutral",)) for row in _fields(data / "xed/neu_en.txt")]


def xed_classes(data: Path) -> list[Labelled]:
    """The rows with one label that is among the ten classes, less most of the neutral ones."""
    rows = [row for row in xed(data) if len(row.labels) == 1 and row.labels[0] in EMOTIONS]
    neutral = [row for row in rows if row.labels == ("neutral",)]
    return [row for row in rows if row.labels != ("neutral",)] + neutral[::4]


def politeness(data: Path) -> list[Rated]:
    """Requests, with politeness in standard deviations."""
    return [
        Rated(row["Request"], {"politeness": float(row["Normalized Score"])})
        for name in ("wikipedia", "stack-exchange")
        for row in _csv(data / f"politeness/{name}.annotated.csv")
    ]


def certainty(data: Path, *splits: str) -> list[Rated]:
    """Scientific findings, with certainty from 1 to 6."""
    lines = (data / "certainty/sentence-level-certainty.jsonl").read_text(encoding="utf-8")
    return [
        Rated(row["finding"], {"certainty": row["sentence-level-certainty"]})
        for row in map(json.loads, filter(None, lines.split("\n")))
        if row["split"] in splits
    ]


def incivility(data: Path) -> list[Labelled]:
    """Issue comments. A civil one has no label."""
    return [
        Labelled(row["comment_body"], () if row["tbdf"] == "None" else (row["tbdf"],))
        for row in _csv(data / "incivility/annotated_comment_level.csv")
    ]


def sarcasm(data: Path) -> list[Labelled]:
    """The training tweets of iSarcasmEval."""
    return [
        Labelled(row["tweet"], ("sarcastic",) if row["sarcastic"] == "1" else ())
        for row in _csv(data / "isarcasmeval/train.En.csv")
        if row["tweet"]
    ]


def encyclopedia(data: Path) -> list[str]:
    """WikiText's paragraphs, with its tokenisation undone."""
    text = (data / "wikitext2/wiki.valid.raw").read_text(encoding="utf-8")
    text = re.sub(r" @(.)@ ", r"\1", text)
    text = re.sub(r" (?=[.,;:)]|'s\b)|(?<=\() ", "", text)
    return [line.strip() for line in text.split("\n") if len(line) > 80 and "= =" not in line]


def _csv(path: Path) -> list[dict[str, str]]:
    csv.field_size_limit(10**7)
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _fields(path: Path) -> list[list[str]]:
    return [line.split("\t") for line in path.read_text(encoding="utf-8").split("\n") if line]
