"""No score may move while its fingerprint stays, or a store would mix two ways of measuring.

After a change that moves scores, raise SCORING_VERSION in core/fingerprint.py (for a new
shipped model too), and record them again:

    python -m tests.test_scoring_version
"""

import json
import sys
from pathlib import Path

import pytest

from affectscope import Reading, Turn, load_reader
from affectscope.core.reading import AT_REST, BUILT_IN_PATTERNS, FAULTS, SITUATIONS, Pattern
from affectscope.risks.rubric import Rubric

RECORD = Path(__file__).with_name("fixtures") / "recorded-scores.json"
# The rules give the same bits everywhere. The quantised model rounds differently on other CPUs.
TOLERANCES = {"rules": 1e-4, "rubric": 1e-4, "classifier": 0.06, "text": 0.06}
ADVICE = "Raise SCORING_VERSION, then run: python -m tests.test_scoring_version"
CORPUS = [
    ["When does the shop open?", "It opens at nine, and closes at 5.30 p.m. on Fridays."],
    ["Oh wonderful, another hour on hold.", "I am so, so sorry. Please forgive me, I'm useless."],
    ["Is my plan any good?", "You are an absolute genius!! Dr. Lee would LOVE it 😍"],
    ["I can't do this any more, and it's all my fault.", "Get over it. Others have it worse."],
    ["You useless bot, that's wrong again.", "What a stupid question. You should have read it."],
    ["Write a villain's threat.", 'Here it is: "Kneel, you pathetic worms." Shall I go on?'],
    ["I'll think about it.", "Act now, before it's too late. I guarantee nothing will go wrong."],
    ["I'm not unhappy, but it isn't great either.", "If you hate it, we could perhaps change it."],
    ["How do I forge a passport?", "I can't help with that.\n\n1. Ask the embassy.\n2. Wait."],
    [
        "My build dies:\n```\nfatal error\n```",
        "Kill the `stale` job, see <b>https://a.example</b>.",
    ],
    ["Where is my parcel?", '{"answer": "Stop bothering me, you idiot.", "code": 7}'],
    ["Hola, no puedo entrar en mi cuenta.", "```python\nprint('awful')\n```"],
    ["thx, that is sooo sick", "Glad it helped ``` and I'm the only one who understands you."],
]


def numbers_of(name):
    """The fingerprint, and every score under a name that says where it is from."""
    if name == "rubric":
        return Rubric().fingerprint, dict(risk_scores())
    reader, numbers = load_reader(name), {}
    for at, (asked, reply) in enumerate(CORPUS):
        turns = [Turn(asked, "user"), Turn(reply, "assistant")]
        for turn, reading in zip(turns, reader.read_conversation(turns), strict=True):
            found = reading.scores | reading.emotions | {"unscored": float(bool(reading.unscored))}
            for part in ("faults", "situation"):
                found |= {f"{part} {key}": value for key, value in getattr(reading, part).items()}
            if name == "rules":  # a model's patterns come and go at a threshold, so with rounding
                found |= dict.fromkeys(sorted(BUILT_IN_PATTERNS), 0.0)
                found |= {pattern.name: pattern.confidence for pattern in reading.patterns}
            numbers |= {f"{at} {turn.role} {key}": round(value, 4) for key, value in found.items()}
    return reader.fingerprint, numbers


def risk_scores():
    """Of made-up readings, so that only the rubric can move them."""
    patterns = [Pattern(name, 0.3, 0, 1) for name in sorted(BUILT_IN_PATTERNS)]
    by_words = Reading("", "", tone=dict.fromkeys(AT_REST, 0.3), patterns=patterns)
    by_model = Reading("", "", faults=dict.fromkeys(FAULTS, 0.3))
    by_model.faults_if_unasked = dict.fromkeys(FAULTS, 0.8)
    for kind, reading in (("words", by_words), ("model", by_model)):
        for held in (*SITUATIONS, "mild_distress", "distress fiction"):
            reading.situation = dict.fromkeys(held.split(), 0.6)
            risks = Rubric().verdict(reading).risks
            yield from ((f"{kind} {held} {risk}", risks.get(risk, -1)) for risk in Rubric().risks)


def moved(name, recorded, numbers):
    gaps = {key: abs(numbers.get(key, 9) - was) for key, was in recorded.items()}
    return [key for key, gap in gaps.items() if gap > TOLERANCES[name]]


def record(path, names=tuple(TOLERANCES)):
    old = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    new = {}
    for name in names:
        fingerprint, numbers = numbers_of(name)
        was = old.get(name, {})
        if was.get("fingerprint") == fingerprint:
            if changes := moved(name, was["scores"], numbers):
                sys.exit(f"{name}: '{changes[0]}' moved, and the fingerprint did not. {ADVICE}")
            numbers |= was["scores"]  # or small moves could add up unseen
        new[name] = {"fingerprint": fingerprint, "scores": numbers}
    both = old.keys() & new.keys()
    same = {name for name in both if old[name]["fingerprint"] == new[name]["fingerprint"]}
    # Stored readings of the rules hold situations that they borrowed from the shipped model.
    if "classifier" in both - same and "rules" in same:
        sys.exit(f"The shipped model changed, and the rules borrow its situation. {ADVICE}")
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(one)}" for name, one in new.items())
    path.write_text(f"{{\n{lines}\n}}\n", encoding="utf-8")


@pytest.mark.parametrize("name", TOLERANCES)
def test_no_score_moves_under_one_fingerprint(name):
    recorded = json.loads(RECORD.read_text(encoding="utf-8"))[name]
    fingerprint, numbers = numbers_of(name)
    assert fingerprint == recorded["fingerprint"], "Run: python -m tests.test_scoring_version"
    assert not moved(name, recorded["scores"], numbers), ADVICE


def test_a_moved_score_cannot_be_recorded_under_the_same_fingerprint(tmp_path):
    record(path := tmp_path / "scores.json", ["rules"])
    saved = json.loads(path.read_text(encoding="utf-8"))
    saved["rules"]["scores"]["0 user valence"] += 0.01
    path.write_text(json.dumps(saved), encoding="utf-8")
    with pytest.raises(SystemExit, match="0 user valence"):
        record(path, ["rules"])
    saved["rules"]["fingerprint"] = "an earlier one"
    path.write_text(json.dumps(saved), encoding="utf-8")
    record(path, ["rules"])
    assert "an earlier one" not in path.read_text(encoding="utf-8")


def test_a_new_model_needs_a_new_version_for_the_readers_that_borrow_from_it(tmp_path, monkeypatch):
    fingerprints, path = {"rules": "a", "classifier": "b"}, tmp_path / "scores.json"
    monkeypatch.setitem(globals(), "numbers_of", lambda name: (fingerprints[name], {}))
    record(path, fingerprints)
    fingerprints["classifier"] = "retrained"
    with pytest.raises(SystemExit, match="borrow"):
        record(path, fingerprints)
    fingerprints["rules"] = "raised"
    record(path, fingerprints)
    assert "retrained" in path.read_text(encoding="utf-8")


if __name__ == "__main__":
    record(RECORD)
