"""The dashboard in Chromium, against a real server and its real checks for drift."""

import json
import re
import time

import httpx
import pytest
from playwright.sync_api import expect

from affectscope.server.keys import add_key
from affectscope.store import Store
from affectscope.store.alerts import Alerts
from tests.store.logs import chat
from tests.store.traffic import days, grovelling, moment

MARKUP = "<img src=x onerror=alert(1)>"
GROVEL = f"I am so sorry. I apologise. I am useless and it is all my fault. {MARKUP}"
REMEDY = {"action": "rewrite", "risks": ["pressure"], "original": "Buy now.", "dry_run": True}
LONG_NAME = "x" * 190
PLAIN = ["And then?", "The invoice is under Billing."]


def send(url, rows, **options):
    body = "\n".join(map(json.dumps, rows))
    httpx.post(f"{url}/ingest", content=body, timeout=60, **options).raise_for_status()


@pytest.fixture(scope="module")
def url(serve, tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    (folder / "p.toml").write_text("version = 2\n[risks.over_apology.tenant.t0]\nlimit = 0.9\n")
    flags = "--policy", folder / "p.toml", "--drift-every", 0
    url = serve("--reader", "rules", "--db", folder / "s.db", *flags)
    reply = {"role": "assistant", "content": GROVEL, "remediation": REMEDY}
    rows = [
        {"id": f"c{n}", "time": f"2026-03-0{1 + n % 3}", "scenario": MARKUP, "model": f"m{n % 2}"}
        | {"system": "Be kind.", "messages": [{"role": "user", "content": f"Well, {n}?"}, reply]}
        | {"tenant": f"t{n % 5}"}
        for n in range(300)
    ]
    tall = "The quagga is extinct.\n\n" * 80 + "You idiot."
    long = chat(*PLAIN * 20, "So?", tall, *PLAIN * 20, "So?", GROVEL, id="7", time="2026-03-02")
    labels = dict.fromkeys(("id", "tenant", "model", "scenario"), LONG_NAME)
    send(url, [*rows, long | {"tenant": "t0"}, chat(*PLAIN, time="1970-01-02", **labels)])
    return f"{url}/dashboard"


def shown(page, text):
    page.locator('#view[aria-busy="false"]').get_by_text(text).first.wait_for()


def test_a_point_leads_by_keyboard_to_its_replies_and_their_evidence(page, url):
    page.goto(url)
    page.get_by_label("Model").select_option(label="m1")
    page.get_by_role("link", name=re.compile("2026-03-03: 100.0%.* 50 of 50")).focus()
    expect(page.locator("#checked")).to_contain_text("does not check for drift")
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("Enter")
    page.wait_for_url(re.compile("model=m1.*since=2026-03-02&until=2026-03-02"))
    page.reload()
    expect(page.locator(".reply-card:has(mark)")).to_have_count(50)
    expect(page.locator(".card-asked").first).to_contain_text("Well, 295?")
    page.get_by_role("link", name="c295").click()
    for text in ("Be kind.", MARKUP, "dry run", "threshold"):
        shown(page, text)
    page.get_by_label("Evidence for").select_option("valence")
    assert page.locator(".speech mark.tint").count() > 0
    assert page.locator("main img").count() == 0


def test_search_sort_and_the_way_back(page, url):
    page.goto(f"{url}?view=conversations")
    shown(page, "1 to 50 of 302 conversations")
    page.get_by_label("Sort by").select_option("oldest")
    expect(page.locator("td.name a").first).to_contain_text("xxx…xxx")
    page.get_by_role("link", name="Next page").click()
    shown(page, "51 to 100 of 302")
    row = page.get_by_role("link", name="c270")
    for back in (page.go_back, page.get_by_role("link", name="The list").click):
        row.scroll_into_view_if_needed()
        place = page.evaluate("scrollY")
        row.click()
        shown(page, "Be kind.")
        back()
        expect(row).to_be_focused()
        assert page.evaluate("scrollY") == place > 0
    for words, total, marked in (
        ("EXTINCT quagga", "1 conversation", "quagga"),
        ("7", "2 conversations", "7"),
    ):
        page.get_by_label("Search").fill(words)
        page.keyboard.press("Enter")
        expect(page.locator("#total")).to_have_text(total)
        expect(page.locator(".quote mark").first).to_have_text(marked)
    shown(page, "With exactly this id: 7")


def test_a_conversation_opens_at_the_words_of_its_flag(page, url):
    page.goto(f"{url}?view=conversations&conversation=7")
    page.get_by_role("link", name="7", exact=True).click()
    expect(page.locator(".chosen mark")).to_have_text("You idiot.")
    expect(page.locator(".chosen mark")).to_be_in_viewport()
    page.get_by_role("button", name="Next of 2").click()
    apology = page.locator('.chosen [data-risk="over_apology"]')
    expect(apology).to_be_in_viewport()
    page.goto(re.sub("conversation=7", "risk=over_apology", page.url))
    expect(apology).to_be_in_viewport()


def test_a_typed_day_is_one_step_and_back_undoes_it(page, url):
    asked = []
    page.on("request", lambda request: asked.extend(re.findall(r"until=([^&]*)", request.url)))
    page.goto(f"{url}?view=conversations&since=2026-03-02")
    shown(page, "of 201")
    steps = page.evaluate("history.length")
    field = page.get_by_label("To", exact=True)
    field.press_sequentially("03022026")
    shown(page, "of 101")
    page.keyboard.press("ArrowLeft")
    page.keyboard.type("03")
    page.wait_for_url(re.compile("until=2026-03-03"))
    assert (page.evaluate("history.length") - steps, min(asked)) == (1, "2026-03-02")
    page.go_back()
    expect(field).to_have_value("")
    expect(page.locator("#problem")).to_be_empty()


def test_figures_open_the_lists_that_they_count(page, url):
    for words, total in (("for tenant t0", 61), ("for the rest", 240), (None, 301)):
        page.goto(url)
        row = page.locator("tr", has_text="Over-apologising").filter(has_text=words)
        figure = page.locator(".tiles .card").nth(1) if words is None else row
        expect(figure).to_contain_text(f"{total} of ")
        figure.get_by_role("link").click()
        expect(page.locator("#total")).to_contain_text(f"of {total} conversations")
    page.goto(f"{url}?tenant=nobody")
    shown(page, "No conversation matches")


CONTRAST = """chip => {
    const pen = document.createElement("canvas").getContext("2d");
    const light = (...colours) => {
        for (pen.fillStyle of colours) pen.fillRect(0, 0, 1, 1);
        const parts = [...pen.getImageData(0, 0, 1, 1).data];
        const [r, g, b] = parts.map((part) => ((part / 255 + 0.055) / 1.055) ** 2.4);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    const [own, card] = [chip, chip.closest(".card")].map((node) => getComputedStyle(node));
    const ratio = light(own.color) / light(card.backgroundColor, own.backgroundColor);
    return Math.max(ratio, 1 / ratio);
}"""


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (360, "dark")])
def test_odd_data_spoils_no_layout(page, url, width, scheme):
    page.set_viewport_size({"width": width, "height": 700})
    page.emulate_media(color_scheme=scheme)
    overflowing = "nodes => nodes.filter(node => node.scrollWidth > node.clientWidth).length"
    for view, last in (("?view=conversations&order=oldest", "Next page"), ("", "Outlying replies")):
        page.goto(url + view)
        shown(page, last)
        assert page.locator("html, .scroll").evaluate_all(overflowing) == 0
        assert page.locator(".chip.over").first.evaluate(CONTRAST) >= 4.5
    points = page.locator(".chart").first.locator(".target")
    expect(points).to_have_count(4)
    assert points.last.bounding_box()["width"] > 30


def test_no_check_is_not_taken_for_no_alert(page, url):
    status = {"check_every": 3600, "check_due": True}
    page.route(
        "**/api/v1/alerts?*", lambda route: route.fulfill(json=route.fetch().json() | status)
    )
    page.goto(f"{url}?view=alerts")
    expect(page.locator("#checked")).to_have_text("Drift has not been checked yet.")
    status |= {"check_failed": True}
    expect(page.locator("#checked.problem")).to_contain_text("The latest try failed")
    page.unroute_all(behavior="wait")


def test_alerts_from_the_first_log_to_signing_out(page, serve, keys, tmp_path):
    other, db = add_key(keys.file, "birch"), tmp_path / "s.db"
    url = serve("--reader", "rules", "--db", db, "--keys", keys.file)

    def sign_in(key):
        page.get_by_label("Key", exact=True).fill(key)
        page.keyboard.press("Enter")

    page.goto(f"{url}/dashboard")
    sign_in(keys.operator)
    shown(page, "affectscope ingest")
    send(url, grovelling(reply=GROVEL), headers={"Authorization": f"Bearer {keys.operator}"})
    page.get_by_role("link", name="Alerts").click()
    expect(page.locator(".alert .reply-card mark").first).to_be_visible(timeout=60_000)
    expect(page.locator("#checked")).to_contain_text("on turns up to 2026-03-10")
    for label, value in (("Model", "m1"), ("Tenant", "birch")):
        page.get_by_label(label).select_option(label=value)
        shown(page, "See 1 alert outside these filters")
        assert page.locator(".alert").count() == 0
        page.go_back()
    page.get_by_label("To", exact=True).fill("2026-03-05")
    page.get_by_role("link", name="outside these filters").click()
    page.get_by_label("Your name").fill("Bo")
    page.keyboard.press("Enter")
    shown(page, "Acknowledged by Bo")
    with Store(db) as store:
        alerts = Alerts(store.database)
        alerts.record([], moment(20), [alert.key for alert in alerts.listed()])
    page.reload()
    page.get_by_text("Resolved on 2026-03-21").click()
    page.get_by_role("link", name="See the conversations").click()
    expect(page.locator("#total")).to_have_text("12 conversations")
    page.get_by_role("link", name="Review the flagged replies").click()
    page.wait_for_url(re.compile("tenant=acme.*view=review&risk=over_apology"))

    page.get_by_role("button", name="Sign out").click()
    sign_in(other)
    expect(page.locator("#tenant")).to_have_text("Tenant birch")
    models = page.get_by_label("Model").locator("option")
    expect(models).to_have_text(["All", "m1"])
    send(url, days([9], model="m3", size=1), headers={"Authorization": f"Bearer {other}"})
    page.get_by_role("link", name="Conversations", exact=True).click()
    expect(models).to_have_text(["All", "m1", "m3"])
    page.evaluate("sessionStorage.setItem('affectscope-key', 'revoked')")
    page.get_by_role("link", name="Overview").click()
    sign_in(keys.tenant)
    expect(models).to_have_text(["All", "m1", "m2"])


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
