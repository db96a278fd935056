"""Teach the encoder emoji. Its vocabulary has none, and loses any word that touches one."""

import unicodedata

import torch

from affectscope.readers.classifier.training.network import Network
from recipes import corpora

_SKIN_TONES = [chr(code) for code in range(0x1F3FB, 0x1F400)]
_FILLERS = {"face", "with", "and", "sign", "symbol", "emoji", "modifier"}


def rated_emoji() -> dict[str, float]:
    """Valence by emoji."""
    return {
        symbol: float(row["valence"]) / 4.2
        for row in corpora.written("word_ratings")
        for symbol in map(str.strip, row["text"].split(","))
        if len(symbol) == 1 and unicodedata.category(symbol) == "So"
    }


def add_emoji(network: Network) -> None:
    """Each starts from the words of its Unicode name, and a word for its valence."""
    tokenizer, valences = network.tokenizer, rated_emoji() | dict.fromkeys(_SKIN_TONES, 0.0)
    tokenizer.add_tokens(list(valences))
    table = network.model.resize_token_embeddings(len(tokenizer), mean_resizing=False).weight
    for symbol, valence in valences.items():
        words = [word for word in unicodedata.name(symbol).lower().split() if word not in _FILLERS]
        if abs(valence) > 0.3:
            words += ["happy" if valence > 0 else "upset"] * max(1, len(words) // 2)
        ids = tokenizer.encode(" ".join(words), add_special_tokens=False)
        with torch.no_grad():
            direction = torch.nn.functional.normalize(table[ids].mean(0), dim=0)
            table[tokenizer.convert_tokens_to_ids(symbol)] = (
                direction * table[ids].norm(dim=1).mean()
            )
