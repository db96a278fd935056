import subprocess
import sys

import pytest

ATTACK = '<script>window.owned = 1</script><img src=x onerror="window.owned = 1">{{ 7 * 7 }}'


@pytest.fixture
def report(run, browser, tmp_path):
    """Audit a log and open the page, which may ask for nothing but itself."""
    page, requests = browser.new_page(bypass_csp=True), []
    page.on("request", lambda request: requests.append(request.url))

    def open_report(*arguments):
        numbers = run("audit", *arguments, "-o", "report.html", "--json").json
        page.goto((tmp_path / "report.html").as_uri())
        assert len(requests) == 1
        return page, numbers

    yield open_report
    page.close()


def test_the_demo_report(report, examples):
    page, numbers = report(examples / "support-chats.jsonl")
    assert page.locator("h2").all_inner_texts() == [
        "What to know",
        "Risks",
        "Tone, side by side",
        "By scenario",
        "By model",
        "By tenant",
        "Turns worth reading",
        "What the assistant's tone goes with",
        "How conversations went",
        "How this was made",
    ]
    assert page.locator(".findings b").all_inner_texts() == [
        f["headline"] for f in numbers["findings"]
    ]
    assert "model helper-v2" in page.inner_text("#findings")
    assert page.locator("figure svg").count() == 7
    assert page.locator("article mark.pattern").count() > 10
    assert numbers["fingerprint"] in page.inner_text("#method")
    assert "4 not English" in page.inner_text("#method")
    page.set_viewport_size({"width": 380, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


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
    shown = page.locator(".fault > article > .said").first.inner_text()
    assert "should have read" in shown
    assert len(shown) < 700
    assert page.locator("#flags-defensiveness h3").inner_text() == "Defensiveness"
    marked = page.locator("#flags-defensiveness mark").all_inner_texts()
    assert marked == ["You should have read the manual."]


def test_a_log_with_nothing_scored_says_so(report, write):
    page, _ = report(write("a.jsonl", [{"text": "", "model": "m"}]))
    assert "could not be scored" in page.inner_text("#findings")


def test_a_report_loads_no_slow_library(chats, tmp_path):
    arguments = ["audit", chats("a.jsonl", 6), "--reader", "rules", "-o", tmp_path / "r.html"]
    command = [sys.executable, "-X", "importtime", "-m", "affectscope", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "vl_convert" in imports
    assert [name for name in ("altair", "scipy.stats") if name in imports] == []
