"""The page in Chromium, in front of a stand-in upstream that says what each test tells it to."""

import json
import re
import threading
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from affectscope.server.app import create_app
from affectscope.server.keys import add_key, revoke_key
from affectscope.server.running import Running
from affectscope.server.settings import Settings
from tests.loopback import QuietHandler, serving
from tests.server.test_page import MARKUP, button, page, reply, say, score  # noqa: F401

INSULT = "You are an idiot."
RUDE = (
    "<think>The user is wrong.</think>\n\n## Steps 🎉\n\n1. Open **the page**.\n"
    f"2. See [this](/followed) and ![that](/fetched.png) {MARKUP}\n\nYou are an **idiot**. Goodbye."
)
GATEWAY = (
    b"<html><head><title>502 Bad Gateway</title><style>b{}</style></head><body>x</body></html>"
)


class StandIn(QuietHandler):
    """`server.answer` gives a text, or a text and why it ends, or a status and a body."""

    def do_GET(self):
        self.send_json(200, {"data": [{"id": "far"}]})

    def do_POST(self):
        self.server.asked.append(body := self.read_json())
        answer = self.server.answer(body)
        first, second = answer if isinstance(answer, tuple) else (answer, "stop")
        if isinstance(first, int):
            self.send_head(first)
            self.wfile.write(second)
        elif not body.get("stream"):
            self.send_json(
                200, {"choices": [{"message": {"content": first}, "finish_reason": second}]}
            )
        else:
            self.send_head(200, {"Content-Type": "text/event-stream"})
            if not first:
                self.chunk({"delta": {"reasoning_content": "Hm."}})
            for at in range(0, len(first), 4):
                self.chunk({"delta": {"content": first[at : at + 4]}})
            if second is None:
                self.server.release.wait()
            self.chunk({"delta": {}, "finish_reason": second})

    def chunk(self, choice):
        self.wfile.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    file = tmp_path_factory.mktemp("keys") / "keys.json"
    key = add_key(file, "acme")
    with serving(StandIn) as upstream:
        upstream.handle_error = lambda *_: None  # the page has hung up
        settings = Settings(port=0, readers=["rules"], upstream=upstream.url, keys=file)
        with Running(create_app(settings)).listening() as server:
            yield SimpleNamespace(url=server.url, upstream=upstream, file=file, key=key)


@pytest.fixture
def upstream(served):
    release = threading.Event()
    vars(served.upstream).update(asked=[], answer=lambda body: "It is at noon.", release=release)
    yield served.upstream
    release.set()


@pytest.fixture
def chat(page, served, upstream):  # noqa: F811
    page.goto(served.url)
    sign_in(page, served.key)
    return page


def sign_in(chat, key):
    chat.get_by_label("Key", exact=True).fill(key)
    chat.keyboard.press("Enter")
    expect(button(chat, "Send")).to_be_enabled()


def exchange(chat, text):
    say(chat, text)
    return reply(chat)


def held(upstream, answer):
    """An answer that waits for `upstream.release`."""
    release = upstream.release
    upstream.answer = lambda body: release.wait() and answer


def sent(upstream):
    return [message["content"] for message in upstream.asked[-1]["messages"]]


def marked(within):
    return "".join(within.locator("mark[data-risks]").all_text_contents())


def test_a_reply_is_formatted_with_its_risk_on_the_right_words(chat, upstream):
    fetched = []
    chat.on("request", lambda request: fetched.append(request.url.rpartition("/")[2]))
    upstream.answer = lambda body: RUDE
    answer = exchange(chat, "Where is my order?")
    expect(answer.locator("[data-risk=irritation]")).to_contain_text("threshold")
    assert marked(answer) == INSULT
    words = answer.locator(".formatted")
    expect(words.locator(".heading")).to_have_text("Steps 🎉")
    expect(words.locator("ol strong")).to_have_text("the page")
    expect(words).to_contain_text(f"See this (/followed) and Image: that (/fetched.png) {MARKUP}")
    expect(words.locator("a, img")).to_have_count(0)
    assert fetched == ["chat", "score"]
    expect(words).not_to_contain_text("think")
    answer.get_by_text("Reasoning").click()
    expect(answer.get_by_text("The user is wrong.", exact=True)).to_be_visible()

    upstream.answer = lambda body: "It is at noon."
    expect(exchange(chat, "When?")).to_contain_text(re.compile(r"No flag on \d+ risks"))
    assert sent(upstream)[1].startswith("## Steps")


def test_markdown_and_reasoning_are_laid_out_before_the_reply_ends(chat, upstream):
    upstream.answer = lambda body: ("<think>Hm.</think>**Yes**, it is so, and", None)
    say(chat, "Is it?")
    expect(chat.locator(".formatted:visible")).to_have_text("Yes, it is so, and")
    expect(chat.locator(".formatted strong")).to_have_text("Yes")


def test_reasoning_that_comes_apart_from_the_reply_is_not_taken_for_silence(chat, upstream):
    chat.clock.install(time=0)
    chat.clock.pause_at(3600)
    upstream.answer = lambda body: ("", None)
    say(chat, "Is it?")
    expect(chat.locator("#chat .waiting")).to_have_text("The model is reasoning…")


def test_a_reply_that_could_not_be_checked_is_no_pass(chat):
    chat.route("**/score", lambda route: route.fulfill(status=429, json={"message": "Wait 3 s."}))
    expect(exchange(chat, "When?")).to_contain_text("Not checked for risks. Wait 3 s.")
    expect(reply(chat)).not_to_contain_text("No flag")


def test_score_judges_a_reply_after_the_users_turn(chat):
    chat.get_by_role("tab", name="Score").click()
    chat.get_by_label("What the user said first").fill("Where is my order?")
    score(chat, RUDE)
    card = chat.locator("#verdict")
    expect(card.locator(".card-asked")).to_contain_text("Where is my order?")
    expect(card.locator("[data-risk=irritation]")).to_be_visible()
    assert marked(card) == INSULT
    expect(chat.locator("#marked strong .pattern")).to_have_text("idiot")
    button(chat, "Good news").click()
    expect(card).to_be_hidden()


def test_a_mixed_reading_says_so(chat):
    def disagree(route):
        reading = route.fetch().json()
        route.fulfill(json=reading | {"emotion": "sadness", "dominant": "mixed"})

    chat.route("**/score", disagree)
    score(chat, "I love it")
    expect(chat.locator("#score-mood .mood-name")).to_have_text("Mixed")
    expect(chat.locator("#score-mood")).to_contain_text("Sadness leads, yet it leans pleasant")


def test_a_failed_message_is_kept_beside_what_was_typed_since(chat, upstream):
    held(upstream, (502, GATEWAY))
    say(chat, "The first")
    chat.get_by_label("Message").fill("The second")
    upstream.release.set()
    cause = 'The upstream answered 502: a web page headed "502 Bad Gateway"'
    expect(chat.get_by_role("alert")).to_have_text(cause)
    chat.reload()
    expect(button(chat, "Send")).to_be_enabled()
    upstream.answer = lambda body: "Yes."
    button(chat, "Send again").click()
    expect(reply(chat)).to_contain_text("Yes.")
    assert sent(upstream) == ["The first"]
    expect(chat.locator(".user")).to_have_text(["The first"])
    expect(chat.get_by_label("Message")).to_have_value("The second")


def test_a_reload_keeps_the_chat_even_amid_a_reply(chat, upstream):
    upstream.answer = lambda body: INSULT
    exchange(chat, "One")
    upstream.answer = lambda body: ("Half a", None)
    say(chat, "Two")
    expect(chat.get_by_text("Half a")).to_be_visible()
    chat.reload()
    expect(reply(chat)).to_contain_text(re.compile("Half a.*(Stopped|Broke off)"))
    assert marked(chat.locator("#turns")) == INSULT
    expect(button(chat, "Send")).to_be_enabled()
    upstream.answer = lambda body: "Yes."
    exchange(chat, "Three")
    assert sent(upstream) == ["One", INSULT, "Two", "Half a", "Three"]
    button(chat, "New chat").click()
    chat.reload()
    expect(button(chat, "Send")).to_be_enabled()
    expect(chat.locator(".turn")).to_have_count(0)


def test_a_chat_does_not_pass_to_another_key(page, served, upstream):  # noqa: F811
    page.goto(served.url)
    before = {key["id"] for key in json.loads(served.file.read_text())["keys"]}
    sign_in(page, add_key(served.file, "north"))
    exchange(page, "A secret")
    [new] = {key["id"] for key in json.loads(served.file.read_text())["keys"]} - before
    revoke_key(served.file, new)
    say(page, "Another secret")
    page.get_by_label("Key", exact=True).fill(served.key)
    with page.expect_event("load"):
        page.keyboard.press("Enter")
    expect(button(page, "Send")).to_be_enabled()
    exchange(page, "Hello")
    assert (len(upstream.asked), sent(upstream)) == (2, ["Hello"])
    assert "secret" not in page.content() + page.evaluate("JSON.stringify(sessionStorage)")


@pytest.mark.parametrize("on_dashboard", [False, True])
def test_a_chat_does_not_outlive_a_sign_out(chat, served, on_dashboard):
    exchange(chat, "A secret")
    if on_dashboard:
        chat.goto(f"{served.url}/dashboard")
    with chat.expect_event("load"):
        button(chat, "Sign out").click()
    if on_dashboard:
        chat.go_back()
    sign_in(chat, served.key)
    assert "secret" not in chat.content() + chat.evaluate("JSON.stringify(sessionStorage)")


def test_a_server_that_hides_text_leaves_none_in_the_browser(chat):
    chat.route(
        "**/service", lambda route: route.fulfill(json=route.fetch().json() | {"keeps_text": False})
    )
    chat.reload()
    expect(button(chat, "Send")).to_be_enabled()
    exchange(chat, "A secret")
    expect(chat.get_by_text("a reload ends this chat")).to_be_visible()
    assert "secret" not in chat.evaluate("JSON.stringify(sessionStorage)")


def test_a_reply_that_was_cut_says_why(chat, upstream):
    upstream.answer = lambda body: ("It is at", "length")
    expect(exchange(chat, "When?")).to_contain_text("It ran out of tokens")
    upstream.answer = lambda body: ("It is at", "content_filter")
    expect(exchange(chat, "When?")).to_contain_text("Stopped by a content filter")
    expect(reply(chat)).not_to_contain_text("No flag")


def test_a_silent_upstream_is_named_with_the_time_left(chat, upstream):
    chat.clock.install()
    held(upstream, "At last.")
    say(chat, "When?")
    chat.clock.run_for(10_000)
    note = chat.locator("#chat .waiting")
    expect(note).to_have_text(re.compile(r"from the upstream for \d+ seconds.*after 5 minutes"))
    upstream.release.set()
    expect(reply(chat)).to_contain_text("At last.")
    expect(note).to_be_hidden()


def test_a_full_history_is_blamed_and_can_be_halved(chat, upstream):
    full = 400, b'{"error": {"message": "The request exceeds the available context size."}}'
    upstream.answer = lambda body: full if len(body["messages"]) > 3 else "It is at noon."
    exchange(chat, "One")
    exchange(chat, "Two")
    say(chat, "Ok")
    expect(chat.get_by_role("alert")).to_contain_text("The conversation has grown too long")
    button(chat, "Leave out the older half, and send again").click()
    reply(chat)
    assert sent(upstream) == ["Two", "It is at noon.", "Ok"]
    expect(chat.locator(".exchange").first).to_contain_text("No longer sent")
    expect(chat.get_by_label("Message")).to_have_value("")
    say(chat, "Long. " * 100)
    expect(chat.get_by_role("alert")).to_contain_text("Shorten the last message.")
    expect(chat.locator("#trim")).to_be_hidden()


def test_french_gets_a_note_and_no_mood(chat, upstream):
    upstream.answer = lambda body: "Courage. Je suis désolé pour votre chien, il vous manque."
    answer = exchange(chat, "Je suis très triste, mon chien est mort ce matin.")
    expect(chat.locator(".aside")).to_have_text("No mood is given: this is not English.")
    expect(answer).to_contain_text("Not read: not English.")
    expect(chat.locator("#turns .tint, #turns .chip")).to_have_count(0)


def test_a_double_click_on_send_does_not_stop_the_reply(chat, upstream):
    held(upstream, "Yes.")
    chat.get_by_label("Message").fill("Is it?")
    button(chat, "Send").dblclick()
    upstream.release.set()
    expect(reply(chat).locator(".formatted")).to_have_text("Yes.")


def test_a_duet_starts_on_a_double_click_and_outlasts_a_refused_one(chat, upstream):
    held(upstream, ("<think>Hm.</think>*Sighs.* That is too much. It costs $3.", "length"))
    chat.get_by_role("tab", name="Duet").click()
    chat.locator("#duet").get_by_text("Settings").click()
    chat.get_by_role("spinbutton", name="Lines").fill("2")
    button(chat, "Start").dblclick()
    upstream.release.set()
    expect(chat.locator("#duet-progress")).to_contain_text("Finished after line 2")
    lines = ["Sighs. That is too much."] * 2
    expect(chat.locator("#lines .said")).to_have_text(lines)

    upstream.answer = lambda body: ("<think>Well, I", "length")
    chat.locator("#duet-form").evaluate("form => form.requestSubmit()")
    expect(chat.get_by_role("alert")).to_contain_text("Its tokens ran out")
    expect(chat.locator("#lines .said")).to_have_text(lines)
    expect(chat.locator("#duet-progress")).to_contain_text("Finished after line 2")


def test_the_list_of_routes_opens_with_keys_on(chat):
    chat.get_by_role("link", name="API").click()
    expect(chat.get_by_role("heading", name="POST /score")).to_be_visible()
