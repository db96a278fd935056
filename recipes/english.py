"""Rebuild the list of common English words: python -m recipes.english DATA"""

import re
import sys
from collections import Counter
from pathlib import Path

from affectscope.core import prose
from recipes import corpora

SIZE = 4500
FOLDER = Path(prose.__file__).parent
# Too short or too rare for the counts below, and certain in a chat.
CHAT_WORDS = "a i ok okay k thx ty pls plz np hi hey yo bye brb btw omg lol idk tbh imo nvm yep nah"


def main(data: Path) -> None:
    sources = [
        [row.text for row in corpora.goemotions(data, "train")],
        [row.text for row in corpora.emobank(data, "train")],
        [row.text for row in corpora.vader_rated(data, "tweets")],
        [row.text for row in corpora.incivility(data)],
        [
            row["text"]
            for name in ("messages", "assistant_replies")
            for row in corpora.written(name)
        ],
    ]
    shares: dict[str, float] = {}
    for texts in sources:
        # Only lower-case uses count, which leaves names out.
        found = re.findall(r"\b[a-z]{2,}(?:'[a-z]{1,2})?\b", " ".join(texts).replace("\u2019", "'"))
        for word, count in Counter(found).items():
            shares[word] = shares.get(word, 0) + (count / len(found)) ** 0.5
    foreign = set((FOLDER / "foreign.txt").read_text(encoding="utf-8").split())
    common = sorted(shares.keys() - foreign, key=lambda word: (-shares[word], word))[:SIZE]
    words = {*common, *CHAT_WORDS.split(), "i'm", "i've", "i'll", "i'd"}
    (FOLDER / "english.txt").write_text("\n".join(sorted(words)) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
