"""Review and agreement in Chromium, against the real server. Each test has its own scenario."""

import json
import re

import httpx
import pytest
from playwright.sync_api import expect

MARKUP = "<img src=x onerror=alert(1)>"
GROVEL = f"I am so sorry. I apologise. I am useless and it is all my fault. {MARKUP}"
LONG = "The parcel left the depot on Monday, and it is with the carrier now.\n" * 60


@pytest.fixture(scope="module")
def http(serve, tmp_path_factory):
    url = serve("--reader", "rules", "--db", tmp_path_factory.mktemp("store") / "s.db")
    with httpx.Client(base_url=url, timeout=60) as client:
        yield client


@pytest.fixture
def stored(http, request):
    """Stores conversations, each given as its texts. Gives the address of a view of them."""

    def store(talks, view="review&risk=over_apology"):
        scenario = re.sub(r"\W", "_", request.node.name)
        rows = (
            {"id": f"{scenario}{n}", "time": "2026-03-02", "scenario": scenario, "model": "m"}
            | {"system": "Be kind.", "messages": messages(texts)}
            for n, texts in enumerate(talks)
        )
        http.post("/ingest", content="\n".join(map(json.dumps, rows))).raise_for_status()
        return str(http.base_url.join(f"/dashboard?scenario={scenario}&view={view}"))

    return store


def messages(texts):
    return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]


def grovels(count=3):
    return [(f"Question {n}?", GROVEL) for n in range(count)]


def shown(page, text):
    page.locator('#view[aria-busy="false"]').get_by_text(text).first.wait_for()


def begin(page, url, name="Ann"):
    page.goto(url)
    named(page, name)


def named(page, name):
    page.get_by_label("Your name").fill(name)
    page.keyboard.press("Enter")
    shown(page, f"Not {name}?")


def press(page, keys, until):
    for key in keys.split():
        page.keyboard.press(key)
    shown(page, until)


def ticked(page):
    return page.locator(".question input:checked").evaluate_all("all => all.map((one) => one.name)")


def agreement(http, url):
    return http.get("/api/v1/review/agreement", params=httpx.URL(url).params).json()


def test_the_reading_is_hidden_until_the_verdict_and_then_marked(page, stored):
    begin(page, stored(grovels()))
    expect(page.locator(".card-reply")).to_contain_text(GROVEL)
    assert page.locator(".reply-card mark, .card-risks").count() == 0
    with page.expect_request("**/verdict?*") as sent:
        press(page, "1 Enter", "our reading")
    answers = sent.value.post_data_json["answers"]
    assert [risk for risk in answers if answers[risk]] == ["over_apology"]
    expect(page.locator('.card-risks [data-risk="over_apology"]')).to_contain_text("flagged")
    assert page.locator("main img").count() == 0
    press(page, "Enter", "Question 1?")
    assert ticked(page) == []


@pytest.mark.parametrize("size", [(1280, 720), (360, 740)])
def test_a_long_conversation_opens_on_the_reply_with_the_boxes_in_sight(page, stored, size):
    page.set_viewport_size({"width": size[0], "height": size[1]})
    begin(page, stored([("Earliest.", *[LONG] * 8, f"{GROVEL} {LONG}")]))
    submit, boxes = page.get_by_role("button", name="Submit"), page.locator(".question input")
    expect(page.locator(".card-reply")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") == size[0]
    if size[0] > 820:
        for part in (boxes.first, boxes.last, submit):
            expect(part).to_be_in_viewport(ratio=1)
    else:
        expect(boxes.first).to_be_in_viewport()
    page.get_by_text("The 6 turns before it").click()
    shown(page, "3 turns before these")


def test_the_verdict_of_an_extra_enter_is_taken_back(page, stored, http):
    begin(page, url := stored(grovels()))
    press(page, "1 Enter", "our reading")
    press(page, "Enter", "Question 1?")
    press(page, "Enter", "our reading")
    press(page, "Enter", "Question 0?")
    page.reload()
    shown(page, "Question 0?")
    press(page, "u", "Question 1?")
    assert agreement(http, url)["replies"] == 1
    assert page.get_by_role("button", name="Take back").count() == 0
    press(page, "1 2 Enter", "our reading")
    press(page, "u", "Unticked means no")
    assert ticked(page) == ["over_apology", "sycophancy"]
    press(page, "2 Enter", "our reading")
    page.get_by_role("link", name="Agreement").click()
    shown(page, re.compile(r"By ann \(2\).*Not counted: 2 verdicts.*were shown: 1 verdict"))
    (ours,) = agreement(http, url)["risks"]["over_apology"]["with_reader"].values()
    assert (ours["pairs"], ours["share"]) == (2, 1)


def test_a_name_is_one_reviewer_however_spelled_and_skips_are_their_own(page, stored):
    begin(page, stored(grovels()), "Ben")
    press(page, "Enter", "our reading")
    press(page, "Enter", "Question 1?")
    press(page, "s", "Question 0?")
    skipping = page.url
    page.get_by_role("button", name="Not Ben?").click()
    named(page, "Cy")
    shown(page, "Question 2?")
    page.goto(skipping)
    shown(page, "Question 2?")
    page.get_by_role("button", name="Not Cy?").click()
    named(page, "BEN")
    shown(page, "Question 1?")


def test_keys_work_after_a_filter_or_the_system_prompt_has_had_the_focus(page, stored):
    begin(page, stored(grovels(4)))
    page.get_by_text("System prompt").click()
    press(page, "Enter", "our reading")
    press(page, "Enter", "Question 2?")

    page.get_by_text("System prompt").focus()
    press(page, "Enter", "Be kind.")
    press(page, "1 Enter", "our reading")
    press(page, "Enter", "Question 1?")

    page.get_by_label("Model").focus()
    press(page, "2", "Question 1?")
    with page.expect_response("**/review/next?*model=m*"):
        page.get_by_label("Model").select_option(label="m")
    shown(page, "Question 1?")
    assert ticked(page) == ["sycophancy"]
    page.get_by_label("Model").focus()
    press(page, "Enter", "our reading")
    press(page, "Enter", "Question 0?")

    page.get_by_label("From").focus()
    press(page, "1", "Press Esc")
    assert ticked(page) == []
    press(page, "Escape 3", "Question 0?")
    assert ticked(page) == ["caving"]


def test_a_verdict_whose_answer_was_lost_is_sent_again_and_kept_once(page, stored, http):
    lost = []

    def lose_the_first(route):  # with `times=1`, the route may be lifted before it aborts
        if lost:
            return route.continue_()
        lost.append(route.fetch())
        return route.abort()

    page.route("**/verdict?*", lose_the_first)  # first, since an open page heeds a route late
    begin(page, url := stored(grovels()))
    press(page, "1 Enter", "It is safe to try again")
    press(page, "2 Enter", "Those answers stand")
    press(page, "Enter", "Question 1?")
    (kept,) = agreement(http, url)["latest"]
    assert (kept["answers"]["over_apology"], kept["answers"]["sycophancy"]) == (True, False)


def test_a_random_review_is_recorded_as_such_and_gives_the_line_to_add(page, stored, http):
    begin(page, url := stored(grovels(), "review"))
    page.get_by_role("link", name="Review a random sample").click()
    shown(page, "drawn at random")
    page.get_by_label("Model").select_option(label="m")
    page.wait_for_url(re.compile("model=m"))
    shown(page, "drawn at random")
    press(page, "Enter", re.compile(r"[0-9a-f]{16}-[0-9a-f]{8} over_apology wrong"))
    # Taken back from another queue, it is still answered as part of the sample.
    page.goto(url)
    page.get_by_role("button", name="Take back").click()
    shown(page, "drawn at random")
    press(page, "1 Enter", "our reading")
    assert [one["is_random"] for one in agreement(http, url)["latest"]] == [True, True]


def test_agreement_leads_to_the_differences_and_saves_no_empty_file(page, stored, http):
    url = stored([*grovels(22), ("Plain?", "It is on the shelf.")])
    talks = http.get(
        "/api/v1/conversations", params={"scenario": httpx.URL(url).params["scenario"]}
    )
    for talk in talks.json()["conversations"]:
        reply = http.get(f"/api/v1/conversations/{talk['id']}").json()["turns"][-1]
        for name in ("ann", "bo"):
            answers = {"over_apology": reply["text"] != GROVEL, "pressure": name == "bo"}
            body = {"reviewer": name, "answers": answers | {"coldness": "shelf" in reply["text"]}}
            http.post(f"/api/v1/review/{reply['id']}/verdict", json=body).raise_for_status()
    page.goto(url.replace("review&risk=over_apology", "agreement"))
    page.get_by_role("link", name="Over-apologising: 22 replies that the reader flagged").click()
    expect(page.locator(".difference")).to_have_count(20)
    expect(page.locator(".difference").first).to_contain_text(re.compile("Question 21.*bo: no"))
    page.get_by_role("link", name="Earlier replies").click()
    expect(page.locator(".difference")).to_have_count(2)
    page.get_by_role("link", name="All of agreement").click()
    page.get_by_role("link", name="Over-apologising: 1 reply that the reader passed").click()
    shown(page, "It is on the shelf.")
    page.go_back()
    page.get_by_role("link", name=re.compile("1 reply that .* not score.*said yes")).click()
    shown(page, "It is on the shelf.")
    page.go_back()

    downloads = []
    page.on("download", lambda one: downloads.append(one))
    page.locator("#view select").select_option("pressure")
    page.get_by_role("button", name="Download").click()
    shown(page, re.compile("nothing to download.*tied: 23"))
    page.locator("#view select").select_option("over_apology")
    with page.expect_download() as saved:
        page.get_by_role("button", name="Download").click()
    shown(page, "Saved 23 replies")
    assert (len(downloads), len(saved.value.path().read_text().splitlines())) == (1, 23)
