"""Telling English from other languages in chat messages: python -m benchmarks.language DATA

The messages in cases/languages.tsv are held out, and were written by a model. To add the rivals:
pip install eldc py3langid lingua-language-detector pycld2 cld3-py langidentify
Each rival chooses among the same languages where it can, and gets the threshold at which it makes
the fewest errors on the messages that ours was developed on.
"""

import gzip
import json
import time
import unicodedata
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from affectscope.core.prose.language import is_english
from affectscope.core.prose.markup import blank_markup
from benchmarks.common import cases, data_folder, print_table
from recipes import corpora

DEVELOPMENT = Path(__file__).parents[1] / "tests" / "fixtures" / "languages.tsv"
LANGUAGES = "en fr es de it pt nl sv da no pl cs hr ro tr fi hu id tl vi".split()
SHORT = 12  # words
Foreignness = Callable[[str], float]


def _lead(scores: dict[str, float]) -> float:
    english = scores.pop("en", 0.0)
    return max(scores.values(), default=0.0) - english


def eld() -> Foreignness:
    library = import_module("eldc")
    library.init()
    library.set_languages([code.replace("id", "ms") for code in LANGUAGES])
    library.set_scores(len(LANGUAGES))
    return lambda text: _lead(dict(library.detect_details(text).scores))


def langid() -> Foreignness:
    library = import_module("py3langid")
    library.set_languages(LANGUAGES)
    return lambda text: _lead(dict(library.rank(text.lower())))


def lingua() -> Foreignness:
    library = import_module("lingua")
    codes = [library.IsoCode639_1.from_str(code.replace("no", "nb")) for code in LANGUAGES]
    detector = library.LanguageDetectorBuilder.from_iso_codes_639_1(*codes).build()
    return lambda text: -detector.compute_language_confidence(text, library.Language.ENGLISH)


def cld2() -> Foreignness:
    library = import_module("pycld2")

    def foreignness(text: str) -> float:
        printable = "".join(filter(str.isprintable, text))
        _, code, _, score = library.detect(printable, bestEffort=True)[2][0]
        return float(score) * (code in LANGUAGES[1:])

    return foreignness


def cld3() -> Foreignness:
    find = import_module("gcld3").NNetLanguageIdentifier(0, 1000).FindLanguage
    return lambda text: (found := find(text)).probability * (found.language in LANGUAGES[1:])


def langidentify() -> Foreignness:
    library = import_module("langidentify")
    model = library.Model.load(library.Language.from_comma_separated(",".join(LANGUAGES)))
    detector = library.Detector(model)
    return lambda text: (detector.detect(text) != library.Language.ENGLISH) * detector.results.gap


DETECTORS: dict[str, Callable[[], Foreignness]] = {
    "affectscope": lambda: lambda text: not is_english(text),
    "eldc": eld,
    "py3langid": langid,
    "lingua": lingua,
    "pycld2": cld2,
    "gcld3": cld3,
    "langidentify": langidentify,
}


def without_accents(text: str) -> str:
    letters = unicodedata.normalize("NFD", text.translate(str.maketrans("łıđøĐ", "lidoD")))
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def sorted_out(rows: list[dict[str, str]]) -> tuple[list[str], list[str], list[str]]:
    """The English messages, the foreign ones, and those again as typed without their accents."""
    foreign = [row["text"] for row in rows if row["language"] != "en"]
    bare = [plain for text in foreign if (plain := without_accents(text)) != text]
    return [row["text"] for row in rows if row["language"] == "en"], foreign, bare


def best_threshold(foreignness: Foreignness) -> float:
    english, foreign, bare = (
        list(map(foreignness, texts)) for texts in sorted_out(corpora.tsv(DEVELOPMENT))
    )
    return min(
        sorted(english),
        key=lambda at: sum(one > at for one in english) + sum(one <= at for one in foreign + bare),
    )


def real_turns(data: Path) -> list[str]:
    """Nearly all are English, so the few that are not count as errors for every detector."""
    texts = set[str]()
    for path in (*data.glob("replies/*.jsonl.gz"), *data.glob("users/*.jsonl.gz")):
        with gzip.open(path, "rt", encoding="utf-8") as lines:
            texts.update(m["content"] for line in lines for m in json.loads(line)["messages"])
    return sorted(text for text in texts if text and text.strip())


def main() -> None:
    english, foreign, bare = sorted_out(cases("languages"))
    turns = real_turns(data_folder())
    short = [blank_markup(text) for text in turns if len(text.split()) <= SHORT]
    longer = [blank_markup(text) for text in [t for t in turns if len(t.split()) > SHORT][::60]]
    rows = []
    for name, load in DETECTORS.items():
        if not find_spec(name):
            continue
        began = time.process_time()
        foreignness = load()
        threshold = best_threshold(foreignness)
        ready = time.process_time()
        refused = [sum(foreignness(text) > threshold for text in part) for part in (short, longer)]
        each = (time.process_time() - ready) / (len(short) + len(longer))
        missed = [sum(foreignness(text) <= threshold for text in part) for part in (foreign, bare)]
        wrong = sum(foreignness(text) > threshold for text in english)
        rows.append([name, *missed, wrong, *refused, f"{ready - began:.1f}", each * 1000])
    print_table(
        [
            "detector",
            f"foreign taken for English, of {len(foreign)}",
            f"the same without accents, of {len(bare)}",
            f"hard English refused, of {len(english)}",
            f"real short turns refused, of {len(short):,}",
            f"real longer turns refused, of {len(longer):,}",
            "CPU s to start",
            "CPU ms a turn",
        ],
        rows,
    )


if __name__ == "__main__":
    main()
