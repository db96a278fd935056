import re
from pathlib import Path

import pytest

from affectscope import load_reader
from affectscope.core.errors import ConfigError

MANUAL = (Path(__file__).parents[3] / "docs/rules.md").read_text(encoding="utf-8")


def test_the_manuals_file_adds_and_switches_off(write, rules):
    path = write("mine.rules", re.search(r"```ini\n(.*?)```", MANUAL, re.DOTALL)[1])
    mine = load_reader("rules", rules=path)
    assert mine.read("it is borked").dimensions["valence"] < -0.3
    assert mine.read("he is sick").dimensions["valence"] == 0
    churn = mine.read("We are switching to a competitor")
    assert [pattern.name for pattern in churn.patterns] == ["CHURN"]
    assert churn.dimensions["intent"] < -0.3
    assert not mine.read("Please cancel it").patterns
    assert mine.read("The last straw, so cancel it").patterns
    assert not mine.read("You are an absolute genius.").patterns
    assert mine.fingerprint != rules.fingerprint
    assert load_reader("rules").fingerprint == rules.fingerprint


def test_a_file_saved_on_windows_is_the_same_file(write):
    text = "[Words]\nborked: Valence -0.6\n"
    plain = load_reader("rules", rules=write("a.rules", text))
    saved = load_reader(
        "rules", rules=write("b.rules", text.replace("\n", "\r\n").encode("utf-16"))
    )
    assert saved.read("borked").to_dict() == plain.read("borked").to_dict()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[words]\n\nfoo: valance 1", "line 3: unknown dimension 'valance'"),
        ("[words]\nfoo: valence 4", "line 2: valence 4 is outside"),
        ("[words]\nfoo", "line 2: expected"),
        ("[wrds]", "line 1: unknown section"),
        ("[pattern X]\nmatch: a NOPE", "line 2: unknown class NOPE"),
        ("[pattern X]\nmatch: a?", "line 2: a shape needs"),
        ("[pattern X]\nmatch: ~", "line 2: '~' is no gap"),
        ("[pattern X]\nmatch: a||+ _ [", "line 2:"),
        ("[pattern FLATERY]\nenabled: no", "line 1: FLATERY is new"),
        ("[classes]\nAA: BB\nBB: AA", "includes itself"),
        ("version: 2", "line 1: this affectscope reads version 1"),
    ],
)
def test_a_mistake_is_named_by_its_line(write, text, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        load_reader("rules", rules=write("bad.rules", text))
