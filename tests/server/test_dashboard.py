"""The dashboard in Chromium, against the real server. Alerts are scripted."""

import json
import re
import time

import httpx
import pytest
from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)>"
GROVEL = f"I am so sorry. I apologise. I am useless and it is all my fault. {MARKUP}"
REMEDY = {"action": "rewrite", "risks": ["pressure"], "original": "Buy now.", "dry_run": True}


@pytest.fixture(scope="module")
def url(serve, tmp_path_factory):
    url = serve("--reader", "rules", "--db", tmp_path_factory.mktemp("store") / "s.db")
    reply = {"role": "assistant", "content": GROVEL, "remediation": REMEDY}
    rows = (
        {"id": f"c{n}", "time": f"2026-03-0{1 + n % 3}", "scenario": MARKUP, "model": f"m{n % 2}"}
        | {"system": "Be kind.", "messages": [{"role": "user", "content": f"Well, {n}?"}, reply]}
        for n in range(300)
    )
    body = "\n".join(map(json.dumps, rows))
    httpx.post(f"{url}/ingest", content=body, timeout=60).raise_for_status()
    return f"{url}/dashboard"


def shown(page, text):
    page.locator('#view[aria-busy="false"]').get_by_text(text).first.wait_for()


def test_a_point_leads_by_keyboard_to_its_conversations_and_their_evidence(page, url):
    page.goto(url)
    page.get_by_label("Model").select_option(label="m1")
    page.get_by_role("link", name=re.compile("2026-03-03: 100.0%.* 50 of 50")).focus()
    assert page.locator("#alerts").is_hidden()
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile("model=m1.*since=2026-03-02&until=2026-03-02"))
    page.reload()
    page.get_by_role("link", name="c295").click()
    for text in ("Be kind.", MARKUP, "dry run"):
        shown(page, text)
    assert page.locator(".speech mark").count() > 0
    assert page.locator("main img").count() == 0


def test_an_alert_is_acknowledged_and_leads_to_its_view(page, url):
    alert = {"id": 7, "state": "open", "tenant": None, "headline": MARKUP, "detail": "Up."}
    alert |= {"since": "2026-03-03", "risk": "over_apology", "examples": [], "changed": ["m1"]}
    listed = {"alerts": [alert], "notes": [], "thin": []}

    def acknowledge(route):
        alert["state"] = "acknowledged" if route.request.post_data_json == {"who": "Bo"} else ""
        route.fulfill(json={})

    page.route("**/api/v1/alerts", lambda route: route.fulfill(json=listed))
    page.route("**/api/v1/alerts/7/acknowledge", acknowledge)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(url)
    shown(page, "Outlying replies")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_label("Your name").fill("Bo")
    page.keyboard.press("Enter")
    expect(page.locator(".alert")).to_have_attribute("data-state", "acknowledged")
    page.get_by_role("link", name="See the conversations").click()
    page.wait_for_url(re.compile("risk=over_apology&since=2026-03-03"))
    shown(page, "c299")
    page.get_by_role("link", name="Review the flagged replies").click()
    shown(page, "Only replies flagged for: Over-apologising")


def test_it_asks_for_a_key_and_an_empty_store_says_how_to_fill_it(page, serve, keys, tmp_path):
    url = serve("--reader", "rules", "--db", tmp_path / "s.db", "--keys", keys.file)
    page.goto(f"{url}/dashboard")
    page.get_by_label("Key", exact=True).fill(keys.tenant)
    page.keyboard.press("Enter")
    shown(page, "affectscope ingest")
    expect(page.locator("#tenant")).to_have_text("Tenant acme")


def test_a_local_models_stream_is_recorded_with_its_inner_state(
    serve, chat_model, events, tmp_path
):
    readers = "--reader", "rules", "--reader", "probe"
    url = serve(*readers, "--model", chat_model, "--db", tmp_path / "s.db")
    asked = {"prompt": "I got the job!", "max_tokens": 8, "seed": 1, "metadata": {"region": "eu"}}
    with httpx.Client(base_url=f"{url}/api/v1/", timeout=60) as http:
        said = "".join(one.get("text", "") for one in events(http.post("llm/chat", json=asked)))
        while not (found := http.get("conversations?region=eu").json()["conversations"]):
            assert http.get("store").json()["unstored"] == 0
            time.sleep(0.1)
        user, reply = http.get(f"conversations/{found[0]['id']}").json()["turns"]
    assert (reply["text"], reply["metadata"]["endpoint"]) == (said, "/api/v1/llm/chat")
    assert "probe_valence" in user["reading"]["concepts"]
