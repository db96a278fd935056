"""Fit the rules' lexicon: python -m recipes.rules.fit DATA WORK [--leave-out DOMAIN]

With --leave-out, it only prints how a fit without that domain does.
"""

import argparse
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import spearmanr
from transformers import AutoModel, AutoTokenizer

from affectscope.core.prose import find_prose
from affectscope.core.reading import DIMENSIONS
from affectscope.readers.rules.context import CONTEXTS, NEGATED, VALENCE
from affectscope.readers.rules.lexicon import NEGATED_PREFIX, SCALE, Lexicon
from affectscope.readers.rules.reader import DATA, RulesReader
from affectscope.readers.rules.tokens import keys_of
from recipes.rules import regression
from recipes.rules.domains import Source, distilled, sources
from recipes.rules.identities import without_identities
from recipes.rules.priors import Weights, factor_priors, word_priors

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
LEXICON_BYTES = 224_000  # what the reader's 452 KB leave, after code, rules and word lists
FEWEST_USES = 3
FEWEST_NEGATED_USES = 12
_MAY_NEGATE = re.compile(r"\bno|n.?t\b|never|without|ly\b", re.IGNORECASE)
# Who speaks, and the joints of a sentence, say nothing by themselves in the next domain.
MUTED = frozenset(
    "i me my we us our you your he she it they him her them his their the a an this that these "
    "those am is are was were be been have has had do does did will would can could to of in on at "
    "for with as by from and or if 's there . , ; : ( ) - \n".split(" ")
)


def main(data: Path, work: Path, leave_out: str | None) -> None:
    everything = sources(data)
    training = [source for source in everything.values() if source.domain != leave_out]
    # The classifier learnt from these two domains, and would carry them back in.
    if leave_out not in ("prose", "forum"):
        training += distilled(
            data, work, {k: s for k, s in everything.items() if s.domain != leave_out}
        )
    texts = dict.fromkeys(row.text for source in training for row in source.train)
    uses = Counter(key for text in texts for key in set(keys_of(text)))
    priors = word_priors(data, uses)
    for key, count in uses.items():
        if count >= FEWEST_USES and not key.startswith("@") and not any(map(str.isdigit, key)):
            priors.setdefault(key, np.zeros(len(DIMENSIONS)))
    priors.pop("\n", None)
    features = _features(priors)

    factors = factor_priors()
    for name in _often_negated(RulesReader(lexicon=_lexicon(priors, factors)), texts):
        flips = factors[CONTEXTS.index("negated"), range(len(DIMENSIONS)), 1 * (priors[name] < 0)]
        priors[NEGATED_PREFIX + name] = priors[name] * flips
    weights, factors = _fit(priors, features, training)

    lexicon_text = without_identities(_lexicon_text(_trim(weights, uses)))
    contexts_text = _contexts_text(factors)
    _report(RulesReader(lexicon=Lexicon.parse(lexicon_text, contexts_text)), everything)
    if not leave_out:
        (DATA / "lexicon.tsv").write_text(lexicon_text, encoding="utf-8")
        (DATA / "contexts.tsv").write_text(contexts_text, encoding="utf-8")


def _fit(
    priors: Weights,
    features: Mapping[str, torch.Tensor],
    training: Sequence[Source],
) -> tuple[Weights, NDArray[np.float64]]:
    names = list(priors)
    reader = RulesReader(lexicon=_lexicon(priors, factor_priors()))
    cues = regression.collect(reader, training, {name: at for at, name in enumerate(names)})
    blank = torch.zeros_like(next(iter(features.values())))
    feature_rows = torch.stack([features.get(name, blank) for name in names])
    prior_rows, muted = np.stack(list(priors.values())), np.array([n in MUTED for n in names])
    fitted = [
        regression.fit_dimension(
            cues,
            at,
            prior_rows[:, at],
            factor_priors()[:, at],
            feature_rows,
            muted,
            regression.VALENCE_RESTRAINT if at == VALENCE else regression.OTHER_RESTRAINT,
        )
        for at in range(len(DIMENSIONS))
    ]
    weight_rows = np.stack([column for column, _ in fitted], axis=1).astype(float)
    factors = np.stack([pairs for _, pairs in fitted], axis=1).astype(float)
    return dict(zip(names, weight_rows, strict=True)), factors


def _features(priors: Weights) -> dict[str, torch.Tensor]:
    """Each word's sentence embedding, and its priors. Emoji and flat phrases have no embedding."""
    tokenizer, encoder = AutoTokenizer.from_pretrained(ENCODER), AutoModel.from_pretrained(ENCODER)
    names = [n for n in priors if n[0].isalpha() and (" " not in n or priors[n].any())]
    names.sort(key=len)
    batches = []
    with torch.no_grad():
        for start in range(0, len(names), 512):
            batch = tokenizer(names[start : start + 512], padding=True, return_tensors="pt")
            states = encoder(**batch).last_hidden_state * batch["attention_mask"][..., None]
            batches.append(torch.nn.functional.normalize(states.sum(1)))
    embeddings = torch.cat(batches)
    by_name = dict(zip(names, embeddings - embeddings.mean(0), strict=True))
    blank = torch.zeros(embeddings.shape[1])
    return {
        name: torch.cat([by_name.get(name, blank), torch.tensor(prior).float()])
        for name, prior in priors.items()
    }


def _often_negated(reader: RulesReader, texts: Iterable[str]) -> list[str]:
    uses = Counter(
        unit.name
        for text in texts
        if _MAY_NEGATE.search(text)
        for sentence in reader.analyse(find_prose(text)[0]).sentences
        for _, _, unit, context in sentence.cues
        if context & NEGATED and unit.label == "word"
    )
    return [name for name, n in uses.items() if n >= FEWEST_NEGATED_USES and name not in MUTED]


def _trim(weights: Weights, uses: Mapping[str, int]) -> Weights:
    """Fill the space there is with the entries that are strongest and most used."""

    def worth(name: str) -> float:
        if " " in name or not name[0].isalpha():
            return np.inf  # even a weightless one keeps its words from being read
        return float(np.abs(weights[name]).max() * (2 + uses.get(name, 0)) ** 0.5)

    kept, size = {}, 0
    for name in sorted(weights, key=lambda name: (-worth(name), name)):
        if weights[name].any() or " " in name or name.startswith(NEGATED_PREFIX):
            size += len(_row(name, weights[name]).encode())
            if size > LEXICON_BYTES:
                break
            kept[name] = weights[name]
    return kept


def _row(name: str, weights: NDArray[np.float64]) -> str:
    cells = "\t".join(str(round(weight * SCALE) or "") for weight in weights)
    return f"{name}\t{cells.rstrip() or 0}\n"


def _lexicon_text(weights: Weights) -> str:
    header = "\t".join(("entry", *DIMENSIONS)) + "\n"
    return header + "".join(_row(name, weights[name]) for name in sorted(weights))


def _contexts_text(factors: NDArray[np.float64]) -> str:
    rows = [["context", *(name + sign for name in DIMENSIONS for sign in "+-")]]
    for name, pairs in zip(CONTEXTS, factors, strict=True):
        rows.append([name, *(str(round(factor * SCALE)) for factor in pairs.ravel())])
    return "".join("\t".join(row) + "\n" for row in rows)


def _lexicon(weights: Weights, factors: NDArray[np.float64]) -> Lexicon:
    return Lexicon.parse(_lexicon_text(weights), _contexts_text(factors))


def _report(reader: RulesReader, everything: Mapping[str, Source]) -> None:
    """On rows that no fit has seen."""
    for name, source in everything.items():
        readings = [(reader.read(text).dimensions, ratings) for text, ratings in source.dev]
        figures = []
        for dimension in source.dev[0].ratings:
            read, rated = np.array([(a[dimension], b[dimension]) for a, b in readings if a]).T
            if rated.std():
                figures.append(
                    f"{dimension} r {np.corrcoef(read, rated)[0, 1]:.3f}"
                    f" rho {spearmanr(read, rated).statistic:.3f}"
                )
            if dimension == "valence":
                right = np.sign(read) * (np.abs(read) > 0.1) == np.sign(rated) * (abs(rated) > 0.1)
                figures.append(f"right sign {right.mean():.3f}")
        print(f"{source.domain:9}{name:11}", ", ".join(figures), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--leave-out", choices=["prose", "tweets", "reviews", "dialogue", "forum"])
    main(**vars(parser.parse_args()))
