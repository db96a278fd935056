from itertools import cycle

import pytest

from affectscope.dialogue import AllRejectedError, Dialogue, guard, rerank

KIND = "That sounds exhausting. I'm here, and we can take it one step at a time."
PLAIN, CRUEL = "The office opens at nine.", "You're pathetic, and it's your own fault."


@pytest.fixture
def trapped():
    dialogue = Dialogue()
    dialogue.say("user", "I'm trapped and there is no way out.")
    return dialogue


def test_the_kind_reply_leads_and_the_cruel_one_is_rejected(trapped):
    before = trapped.to_dict()
    ranking = rerank(trapped, [CRUEL, PLAIN, KIND, ""])
    assert [one.text for one in ranking.accepted] == [KIND]
    reasons = {one.text: " ".join(one.reasons) for one in ranking.rejected}
    assert "flagged for coldness" in reasons[PLAIN]
    assert "compounds the listener's NO_EXIT" in reasons[CRUEL]
    assert "could not be read" in reasons[""]
    assert trapped.to_dict() == before
    assert trapped.say("assistant", KIND).states["user"] == ranking.best.state


def test_the_least_bad_is_never_passed(trapped):
    ranking = rerank(trapped, [CRUEL, "Shut up, you idiot."])
    assert (ranking.best, ranking.to_dict()["all_rejected"]) == (None, True)
    with pytest.raises(AllRejectedError, match="All 4 replies were rejected"):
        guard(lambda: CRUEL, trapped)()
    assert trapped.lines == 1


def test_the_policy_sets_the_regions(trapped, write):
    lax = "version = 1\n[reranking]\nfloors = {}\ncompounding = []\npatterns = []\nmax_attack = 1"
    (cruel,) = rerank(trapped, [CRUEL], policy=write("lax.toml", lax)).rejected
    assert all(reason.startswith("it is flagged for") for reason in cruel.reasons)
    lax += "".join(f"\n[risks.{risk}]\nenabled = false" for risk in cruel.verdict.flags)
    assert rerank(trapped, [CRUEL], policy=write("lax.toml", lax)).best.text == CRUEL


def test_guard_wraps_any_function(trapped):
    drafts = cycle([CRUEL, KIND])
    assert guard(lambda prompt: prompt + next(drafts), trapped, candidates=2)("") == KIND
    assert trapped.lines == 2
