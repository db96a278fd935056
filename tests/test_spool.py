"""What waits on disk comes back as it went in, and takes no memory meanwhile."""

import json
import tempfile
import tracemalloc

import pytest

from affectscope import Conversation, Reading, Turn
from affectscope.core.errors import OutputError
from affectscope.core.reading import FAULTS
from affectscope.core.spool import Spool
from affectscope.dialogue.trajectory import Follower, JsonRecords
from affectscope.gate.sample import sample_of
from affectscope.risks.rubric import Rubric, judge_turns
from affectscope.scored import ScoredTurn

LENGTH = 50_000
RUDE = Reading("stub", "f", faults=dict.fromkeys(FAULTS, 0.0) | {"irritation": 1.0})


def turns(count):
    for number in range(count):
        text = f"{number} é \ud800 \0".ljust(LENGTH, "x")
        talk = Conversation([Turn(f"{text}?", "user"), Turn(text, "assistant")], str(number))
        yield ScoredTurn(talk, 0, Reading("stub", "f", unscored="empty"), frozenset())
        yield ScoredTurn(talk, 1, RUDE, frozenset())


def held_by(job):
    tracemalloc.start()
    try:
        return job(), tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def test_a_gates_sample_holds_no_replies():
    sample, held = held_by(lambda: sample_of(turns(100), Rubric()))
    assert held < 100 * LENGTH / 2
    asked, answered = (one.scored for one in judge_turns(turns(1), Rubric()))
    (reply,) = sample.units[0][0].replies
    assert (reply.asked, reply.text) == (asked.turn.text, answered.turn.text)
    assert reply.verdict == answered.verdict
    assert reply.verdict.flags == ["irritation"]


@pytest.mark.parametrize("indent", [None, 2])
def test_tracks_json_holds_no_lines(indent):
    def follow():
        follower, records = Follower(), JsonRecords(indent)
        for scored in turns(50):
            trajectory, step = follower.add(
                scored._replace(reading=Reading("stub", "f", unscored="empty"))
            )
            records.add(trajectory, [(scored.number, step)])
        return records

    records, held = held_by(follow)
    assert held < 100 * LENGTH / 2
    found = json.loads("".join(records.pieces()))["conversations"]
    assert [line["text"] for one in found for line in one["lines"]] == [
        scored.turn.text for scored in turns(50)
    ]


def test_a_missing_temporary_folder_is_explained(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "none"))
    with pytest.raises(OutputError, match="TMPDIR"):
        Spool().put("x" * 2_000_000)
