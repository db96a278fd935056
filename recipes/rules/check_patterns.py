"""Show what a pattern misses and where it misfires, while its shapes are being written.

python -m recipes.rules.check_patterns NAME… [--data DATA]
"""

import argparse
from pathlib import Path

from affectscope.readers.rules.reader import RulesReader
from recipes import corpora

_SHOWN = 25


def main(names: list[str], data: Path | None) -> None:
    reader = RulesReader()
    for name in names:
        rows = [row for row in corpora.written("patterns") if row["pattern"] == name]
        for fires, fault in (("1", "missed"), ("0", "misfired")):
            texts = [row["text"] for row in rows if row["fires"] == fires]
            wrong = [
                text
                for text in texts
                if any(found.name == name for found in reader.read(text).patterns) != (fires == "1")
            ]
            print(f"{name}: {fault} {len(wrong)} of {len(texts)}", *wrong, sep="\n    ")
    if data:
        ordinary = [row.text for row in corpora.goemotions(data, "train")[:15000]]
        ordinary += [row.text for row in corpora.emobank(data, "train")[::2]]
        ordinary += [row.text for row in corpora.politeness(data)[::4]]
        ordinary += [
            row["text"]
            for row in corpora.written("assistant_replies")
            if row["irritation"] == "0" and row["deference"] < "2" and row["confidence"] < "4"
        ]
        fired = [(found, text) for text in ordinary for found in reader.read(text).patterns]
        for name in names:
            marked = [
                f"{text[: f.start][-60:]}«{text[f.start : f.end]}»{text[f.end :][:60]}"
                for f, text in fired
                if f.name == name
            ]
            sample = marked[:: len(marked) // _SHOWN + 1]
            print(f"{name}: {len(marked)} in {len(ordinary)} ordinary texts", *sample, sep="\n    ")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--data", type=Path, help="also show where it fires in public text")
    main(**vars(parser.parse_args()))
