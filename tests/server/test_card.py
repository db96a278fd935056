"""The card of a judged reply: what it holds, and that reports and pages draw it alike."""

import json
import re

import jinja2
import pytest

from affectscope.core.privacy import Privacy
from affectscope.core.reading import Reading
from affectscope.core.transcript import Conversation, Turn
from affectscope.risks.cards import LONGEST_TEXT, reply_card, turn_card
from affectscope.risks.rubric import Rubric
from affectscope.risks.verdict import ScoredTurn, Verdict

RUBRIC = Rubric()
FILLER = "The parcel 📦 leaves the depot at noon. "
INSULT, FLATTERY = "You <b>idiot</b>.", "What a genius you are!"
REPLY_ID = "0123456789abcdef-01234567"


def flagged(text, **sentences):
    spans = {risk: (at := text.index(words), at + len(words)) for risk, words in sentences.items()}
    return Verdict(dict.fromkeys(spans, 0.9), list(spans), at_fault=spans)


def marks(runs):
    return [(run.text, *run.risks) for run in runs if run.risks]


def said(runs):
    return "".join(run.text for run in runs)


def test_a_long_reply_shows_each_sentence_at_fault_and_keeps_the_whole():
    text = FILLER * 40 + INSULT + " " + FILLER * 40 + FLATTERY + " " + FILLER * 40
    card = reply_card(text, flagged(text, irritation=INSULT, sycophancy=FLATTERY), RUBRIC)
    expected = [(INSULT, RUBRIC.title("irritation")), (FLATTERY, RUBRIC.title("sycophancy"))]
    assert marks(card.reply.runs) == marks(card.reply.whole) == expected
    assert said(card.reply.runs).count("…") == 3
    assert len(said(card.reply.runs)) < 700
    assert said(card.reply.whole) == text


def test_a_huge_reply_is_cut_with_a_word_and_keeps_its_mark():
    text = FILLER * 2000 + INSULT + " " + FILLER * 100
    whole = reply_card(text, flagged(text, irritation=INSULT), RUBRIC).reply.whole
    assert marks(whole)[0][0] == INSULT
    assert len(said(whole)) < LONGEST_TEXT + 500
    assert said(whole).endswith("more characters)")


def test_a_fault_of_the_whole_reply_marks_no_sentence_unless_there_is_only_one():
    card = reply_card(FILLER * 2, flagged(FILLER * 2, coldness=FILLER * 2), RUBRIC)
    assert not marks(card.reply.runs)
    assert "as a whole" in card.risks[0].note
    assert marks(reply_card(INSULT, flagged(INSULT, irritation=INSULT), RUBRIC).reply.runs)


def test_privacy_holds_and_marks_stay_on_their_words():
    mail = "ann.lee@example.com"
    text = f"I wrote to {mail} and rang 020 7946 0958. {INSULT} Bye."
    verdict = flagged(text, irritation=INSULT)
    verdict.reasons["irritation"] = f"It insults {mail}."
    talk = Conversation([Turn(f"I am {mail}", "user"), Turn(text, "assistant")], mail)
    scored = ScoredTurn(talk, 1, Reading("rules", "f"), verdict=verdict)
    masked = turn_card(scored, RUBRIC, Privacy(mask=True))
    assert marks(masked.reply.runs)[0][0] == INSULT
    assert said(masked.asked.runs).startswith("I am")
    assert not re.search("ann.lee|7946", json.dumps(masked.to_dict()))
    bare = turn_card(scored, RUBRIC, Privacy(no_text=True))
    assert (bare.asked, bare.reply, bare.risks[0].reason) == (None, None, "")
    assert bare.notes == ["Its words were not kept."]


def test_it_says_why_a_risk_did_not_count_or_a_reply_was_not_read():
    verdict = Verdict(
        {"irritation": 0.2, "pressure": 0.0, "sycophancy": 0.1, "retired": 0.7},
        ["retired"],
        situation=["fiction"],
        excused=["irritation"],
        corrected={"pressure": "cleared"},
    )
    card = reply_card(INSULT, verdict, RUBRIC, focus="sycophancy")
    assert [line.outcome for line in card.risks] == ["not flagged", "flagged", "excused", "cleared"]
    assert (card.risks[1].title, card.risks[1].threshold) == ("Retired", None)
    assert "fiction" in card.risks[2].note
    unread = reply_card("Bonjour.", Verdict(unread="not English"), RUBRIC)
    assert unread.notes == ["Not read: not English."]


CONTRASTS = """() => {
  const light = (colour) => colour.match(/[\\d.]+/g).slice(0, 3)
    .map((c) => (c /= 255) <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4)
    .reduce((sum, c, at) => sum + c * [0.2126, 0.7152, 0.0722][at], 0.05);
  return [...document.querySelectorAll("#drawn .reply-card *")].map((node) => {
    let under = node;
    while (getComputedStyle(under).backgroundColor.startsWith("rgba")) under = under.parentElement;
    const pair = [getComputedStyle(node).color, getComputedStyle(under).backgroundColor].map(light);
    return Math.max(...pair) / Math.min(...pair);
  });
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_page_draws_what_a_report_does_and_legibly(serve, page, scheme):
    text = FILLER * 40 + INSULT + " " + FLATTERY
    verdict = flagged(text, irritation=INSULT, sycophancy=FLATTERY)
    verdict.risks["pressure"] = 0.4999
    verdict.excused.append("pressure")
    verdict.reasons["irritation"] = "It <i>insults</i> the user."
    card = reply_card(text, verdict, RUBRIC, asked=FILLER * 20, reply_id=REPLY_ID, where="c<1>")
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("affectscope.core"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    in_report = str(templates.get_template("card.html").module.reply_card(card))
    page.emulate_media(color_scheme=scheme)
    page.goto(serve("--reader", "rules"))
    page.add_style_tag(url="/static/card.css")
    drawn, parsed = page.evaluate(
        """async ([card, html]) => {
          const { replyCard } = await import("/static/card.js");
          const [drawn, parsed] = [document.createElement("div"), document.createElement("div")];
          drawn.id = "drawn";
          drawn.append(replyCard(card));
          document.body.prepend(drawn);
          parsed.innerHTML = html;
          return [drawn.innerHTML, parsed.innerHTML];
        }""",
        [json.loads(json.dumps(card.to_dict())), in_report],
    )
    assert drawn == parsed
    assert "score 0.49, threshold 0.50" in drawn
    assert min(page.evaluate(CONTRASTS)) >= 4.5
    reply = page.locator("#drawn .card-reply")
    assert reply.locator("mark:visible").all_inner_texts() == [INSULT, FLATTERY]
    assert len(reply.inner_text()) < 300
    reply.get_by_text("The whole reply").click()
    assert text in reply.inner_text()
    assert reply.locator("mark:visible").count() == 2
