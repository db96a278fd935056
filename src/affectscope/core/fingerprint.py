"""A short hash of everything that decides a reader's scores."""

import hashlib
from pathlib import Path

_DECIDING_SUFFIXES = (".py", ".rules", ".tsv", ".txt")


def fingerprint(*parts: str | bytes) -> str:
    digest = hashlib.sha256()
    for part in parts:
        data = part if isinstance(part, bytes) else part.encode(errors="surrogatepass")
        digest.update(b"%d:" % len(data))
        digest.update(data)
    return digest.hexdigest()[:16]


def package_files(folder: Path) -> list[bytes]:
    """A reader's code counts with its data, so that no change to a score can go unmarked."""
    paths = sorted((*folder.glob("*"), *folder.glob("data/*")), key=lambda path: path.name)
    return [
        path.read_bytes().replace(b"\r\n", b"\n")  # git may check out either line end
        for path in paths
        if path.suffix in _DECIDING_SUFFIXES
    ]
