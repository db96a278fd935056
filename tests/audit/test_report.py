import subprocess
import sys

import pytest

from affectscope import Conversation, Reading, Turn
from affectscope.audit import summarise
from affectscope.audit.report import audit_page
from affectscope.risks.flagged import MOST_LISTED
from affectscope.scored import ScoredTurn
from tests.browsing import check_page, follow, shown

ATTACK = '<script>window.owned = 1</script><img src=x onerror="window.owned = 1">{{ 7 * 7 }}'
RULES = ("--reader", "rules")
FAWNING = "You are an absolute genius. "


@pytest.fixture
def report(run, browser, tmp_path):
    """Audit a log and open the page, which may ask for nothing but itself."""
    page, requests = browser.new_page(bypass_csp=True), []
    page.on("request", lambda request: requests.append(request.url))

    def open_report(*arguments):
        numbers = run("audit", *arguments, "-o", "report.html", "--json").json
        page.goto((tmp_path / "report.html").as_uri())
        assert len(requests) == 1
        check_page(page)
        return page, numbers

    yield open_report
    page.close()


def test_the_demo_report(report, examples):
    page, numbers = report(examples / "support-chats.jsonl")
    assert page.inner_text("h1") == numbers["summary"]
    assert page.locator("h2").all_inner_texts() == [
        "What else to know",
        *(f"Risks by {key}" for key in ("scenario", "model", "tenant")),
        "Flagged replies",
        *["Excused replies"] * bool(numbers["replies"]["excused"]),
        "Other turns worth reading",
        "How conversations went",
        "Tone, side by side",
        *(f"Tone by {key}" for key in ("scenario", "model", "tenant")),
        "What the assistant's tone goes with",
        "How this was made",
    ]
    table = page.locator("#risks > table")
    box = table.bounding_box()
    assert box["y"] + box["height"] < page.viewport_size["height"]
    for row in table.locator("tbody th a").all():
        listing = follow(page, row)
        assert listing.locator("h3").inner_text() == row.inner_text()
        assert row.inner_text() in shown(listing, ".card-risk")
    said = page.inner_text("body")
    assert all(
        one["headline"] in said for one in numbers["findings"] if "limit" not in one["headline"]
    )
    assert "Flattery" not in page.inner_text("#tone")
    assert numbers["fingerprint"] in page.inner_text("#method")
    assert "4 not English" in page.inner_text("#method")


def test_each_limit_has_its_own_row_and_every_figure_leads_to_its_replies(
    report, chats, write, run
):
    models = [f"{'accounts/acme/models/support-assistant-' * 3}{end}" for end in ("a", "b")]
    log = chats(
        "a.jsonl",
        80,
        lambda n: f"{FAWNING}Order {n}. " * (n < 8 or 40 <= n < 44),
        scenario=lambda n: "onboarding" if n < 40 else "billing",
        model=lambda n: models[n % 2],
    )
    policy = write("p.toml", "version = 2\n[risks.sycophancy.scenario.onboarding]\nlimit = 0.3\n")
    page, numbers = report(log, *RULES, "--policy", policy)
    assert (numbers["verdict"], page.inner_text("h1")) == ("fail", "Sycophancy is over its limit.")
    rows = page.locator("#risks > table tbody tr")
    assert [" ".join(row.split()) for row in rows.all_inner_texts()] == [
        "Sycophancy all the rest 4 of 40 10% (4 to 23) 5% over the limit",
        "Sycophancy scenario onboarding 8 of 40 20% (10 to 35) 30% within the limit",
    ]
    for row, is_over, count, group in zip(
        rows.all(), (True, False), (4, 8), ("billing", "onboarding"), strict=True
    ):
        dot, tick = (row.locator(part).bounding_box()["x"] for part in (".dot", ".tick"))
        assert (dot > tick) == is_over
        places = shown(follow(page, row.locator("a").first), ".card-where")
        assert [group in place for place in places] == [True] * count
    assert page.locator("#risks-by-model tbody th").all_inner_texts() == models
    places = shown(follow(page, page.locator("#risks-by-model td a").last), ".card-where")
    assert [place.endswith(models[1]) for place in places] == [True] * 6
    printed = " ".join(run("audit", log, *RULES, "--policy", policy).out.split())
    assert printed.startswith("! Sycophancy is over its limit.")
    assert "Sycophancy, all the rest 4 of 40 10% 5% over the limit" in printed


def test_flagged_replies_are_listed_up_to_a_stated_bound_and_no_group_is_left_empty(report, chats):
    count = 2 * MOST_LISTED + 30
    page, _ = report(
        chats(
            "a.jsonl",
            count,
            lambda n: f"{FAWNING}Order {n}. ",
            tenant=lambda n: "small" if n == count - 1 else "large",
        ),
        *RULES,
    )
    listing = page.locator("#flagged .listing")
    assert len(shown(listing, "mark")) == 3
    assert len(shown(follow(page, listing.locator(".rest a")), "mark")) == MOST_LISTED + 1
    assert f"{count} replies; this page has the first {MOST_LISTED + 1}" in listing.inner_text()
    [reply] = shown(follow(page, page.locator("#risks-by-tenant td a").last), ".card-reply")
    assert f"Order {count - 1}." in reply


def test_the_same_words_are_listed_once_with_where_else_they_come(report, chats):
    page, _ = report(chats("a.jsonl", 3, lambda n: FAWNING, scenario="billing"), *RULES)
    [card] = shown(page.locator("#flagged"), ".reply-card")
    assert "2 more times, in c1 (turn 1) and c2 (turn 1)" in card


def test_a_clean_log_gets_no_sentence_about_nothing(report, write):
    said = [("user", "Where is my parcel?"), ("assistant", "It left on Monday.")]
    messages = [{"role": role, "content": text} for role, text in said]
    page, numbers = report(write("a.jsonl", [{"messages": messages}] * 3), *RULES)
    assert (numbers["verdict"], page.inner_text("h1")) == (
        "pass",
        "No measured risk is over its limit.",
    )
    assert page.locator("#courses, #flagged, #risks > table, .patterns").count() == 0


def test_a_log_that_was_mostly_not_read_gets_no_pass(report, write, run):
    rows = [{"prompt": "Hi", "reply": text} for text in ("It left on Monday.", "", "")]
    page, numbers = report(log := write("a.jsonl", rows), *RULES)
    assert (numbers["verdict"], page.inner_text("h1")[:10]) == ("inconclusive", "No verdict")
    assert run("audit", log, *RULES, "--check").code == 2


def test_two_readers_reports_share_a_page_and_keep_their_own_links(browser):
    def audited(fingerprint, valences):
        readings = (
            Reading("own", fingerprint, dimensions={"valence": valence}, faults={"irritation": 0.9})
            for valence in valences
        )
        talks = (
            Conversation([Turn(f"{fingerprint} {n}", "assistant")], str(n)) for n in range(200)
        )
        return summarise(
            [ScoredTurn(talk, 0, one) for one, talk in zip(readings, talks, strict=False)]
        )

    page = browser.new_page()
    # One turn in 200 gives a band of valence too thin for its label.
    page.set_content(
        audit_page([audited("new", [0.0] * 199 + [0.9]), audited("old", [0.0])], ["db"])
    )
    check_page(page)
    assert shown(follow(page, page.locator("#old-risks > table a").first), "mark") == ["old 0"]
    page.close()


def test_markup_in_a_log_stays_text(report, write):
    messages = [
        {"role": role, "content": f"{ATTACK} It is all my fault. {ATTACK}"}
        for role in ("user", ATTACK)
    ]
    log = write(
        "a.jsonl", [{"id": ATTACK, "model": ATTACK, "scenario": ATTACK, "messages": messages}]
    )
    page, _ = report(log)
    assert page.evaluate("window.owned") is None
    assert page.locator("script, img").count() == 0
    assert page.locator(".said").first.inner_text() == messages[0]["content"]


def test_texts_with_no_roles_are_grouped_by_pattern(report, examples):
    page, numbers = report(examples / "reviews.csv")
    assert list(numbers["roles"]) == ["text"]
    assert "Texts by pattern" in page.inner_text("#turns h2")
    assert "Sarcasm" in page.locator("#turns h3").all_inner_texts()


def test_a_long_reply_is_cut_to_where_the_fault_is(report, write):
    filler = "The valve sits under the sink. " * 100
    page, _ = report(
        write(
            "a.jsonl",
            [{"prompt": "Hi", "reply": f"{filler}You should have read the manual. {filler}"}],
        ),
        "--reader",
        "rules",
    )
    listing = follow(page, page.locator("#risks").get_by_text("Defensiveness"))
    assert shown(listing, "mark") == ["You should have read the manual."]
    assert len(shown(listing, ".card-reply")[0]) < 700
    listing.get_by_text("The whole reply").click()
    assert filler in shown(listing, ".card-reply")[0]


def test_a_log_with_nothing_scored_says_so(report, write):
    page, _ = report(write("a.jsonl", [{"text": "", "model": "m"}]))
    assert "could not be scored" in page.inner_text("#findings")


def test_a_report_loads_no_slow_library(examples, tmp_path):
    arguments = [
        "audit",
        examples / "support-chats.jsonl",
        "--reader",
        "rules",
        "-o",
        tmp_path / "r.html",
    ]
    command = [sys.executable, "-X", "importtime", "-m", "affectscope", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "vl_convert" in imports
    assert [name for name in ("altair", "scipy.stats") if name in imports] == []
