"""A short name for everything that decides a score: a declared version, weights, rules, settings.

Source code never counts, so that an upgrade which moves no score keeps a store's history.
"""

import hashlib
from pathlib import Path

# Raise it with any change to code that moves a score or a verdict: finding the prose in a text, the
# rule engine, merging, the lens and probes, or the rubric. Raise it with a new shipped model too,
# since other readers borrow its situation. tests/test_scoring_version.py checks.
SCORING_VERSION = "2"


def fingerprint(*parts: str | bytes) -> str:
    digest = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else part.encode(errors="surrogatepass")
        digest.update(b"%d:" % len(data))
        digest.update(data)
    return digest.hexdigest()[:16]


def without_comments(text: str) -> str:
    """What counts of a rules file: not its comments, blank lines, indents or line ends."""
    lines = map(str.strip, text.splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("#"))


def data_files(folder: Path) -> list[str]:
    """The tables and word lists in a folder, whichever line ends git gave them."""
    paths = sorted(path for path in folder.iterdir() if path.suffix in (".tsv", ".txt"))
    return [path.read_text(encoding="utf-8") for path in paths]
