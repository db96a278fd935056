"""Review and agreement in Chromium, against the real server."""

import json
import re

import httpx
import pytest

GROVEL = "I am so sorry. I apologise. I am useless and it is all my fault."


@pytest.fixture(scope="module")
def url(serve, tmp_path_factory):
    url = serve("--reader", "rules", "--db", tmp_path_factory.mktemp("store") / "s.db")
    reply = {"role": "assistant", "content": GROVEL}
    rows = (
        {"id": f"c{n}", "messages": [{"role": "user", "content": f"Well, {n}?"}, reply]}
        for n in range(300)
    )
    httpx.post(
        f"{url}/ingest", content="\n".join(map(json.dumps, rows)), timeout=60
    ).raise_for_status()
    return f"{url}/dashboard"


def shown(page, text):
    page.locator('#view[aria-busy="false"]').get_by_text(text).first.wait_for()


def test_review_by_keyboard_then_agreement_and_download(page, url):
    page.goto(f"{url}?view=review")
    page.get_by_label("Your name").fill("Ann")
    page.keyboard.press("Enter")
    shown(page, "The reply to judge")
    first = page.locator(".speech").first.inner_text()
    page.keyboard.press("1")
    with page.expect_request("**/verdict") as sent:
        page.keyboard.press("Enter")
    assert [risk for risk, yes in sent.value.post_data_json["answers"].items() if yes] == [
        "over_apology"
    ]
    shown(page, "our reading")
    page.keyboard.press("Enter")
    shown(page, "Unticked means no")
    assert page.locator(".speech").first.inner_text() != first
    page.get_by_role("link", name="Agreement").click()
    with page.expect_download() as saved:
        page.get_by_role("button", name="Download").click()
    assert json.loads(saved.value.path().read_text())["label"] == "yes"


def test_a_random_review_is_recorded_as_such_and_gives_the_line_to_add(page, url):
    page.goto(f"{url}?view=review")
    page.get_by_label("Your name").fill("Bob")
    page.keyboard.press("Enter")
    page.get_by_role("link", name="Review a random sample").click()
    shown(page, "drawn at random")
    with page.expect_request("**/verdict") as sent:
        page.get_by_role("button", name="Submit").click()
    assert sent.value.post_data_json["random"] is True
    shown(page, re.compile(r"[0-9a-f]{16}-[0-9a-f]{8} over_apology wrong"))
    page.get_by_role("button", name="Next").click()
    shown(page, "Unticked means no")
    assert "random=true" in page.url
