"""The page in Chromium, against the real server. Where frames must be known, they are scripted."""

import json
import re

import pytest
from playwright.sync_api import expect

from affectscope.server.generation.remediation import Remediation

CHAT, READY = "**/api/v1/llm/chat", "**/api/v1/llm/ready"
MARKUP = "<img src=x onerror=alert(1)>"
DONE = {"type": "done"}
PATIENCE = 60_000  # milliseconds, so that a busy machine fails no test
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def text_only(serve):
    return serve("--reader", "rules")


@pytest.fixture(scope="module")
def with_model(serve, chat_model):
    return serve("--reader", "rules", "--model", chat_model)


@pytest.fixture
def page(browser):
    """It fails the test on a script error, or on anything that the CSP blocks."""
    opened = browser.new_page(reduced_motion="reduce")
    opened.set_default_timeout(PATIENCE)
    faults = []
    opened.on("pageerror", lambda error: faults.append(error))
    opened.on("console", lambda said: "Security Policy" in said.text and faults.append(said.text))
    yield opened
    opened.close()
    assert faults == []


@pytest.fixture
def chat(page, with_model):
    page.goto(with_model)
    expect(button(page, "Send")).to_be_enabled()
    return page


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def token(text):
    return {"type": "token", "text": text}


def frame(valence, dominant, **more):
    mix = [{"label": dominant, "weight": 0.8}]
    usual = {"arousal": 0.3, "confidence": 0.5, "source": "probe", "scope": "span", "mix": mix}
    return {"type": "aep", "frame": usual | {"valence": valence, "dominant": dominant} | more}


def script(page, *events):
    body = "".join(f"event: {one['type']}\ndata: {json.dumps(one)}\n\n" for one in events)
    page.route(CHAT, lambda route: route.fulfill(body=body, content_type="text/event-stream"))


def say(page, text):
    """Send it, and return what the server was asked."""
    page.get_by_label("Message").fill(text)
    with page.expect_request(CHAT) as sent:
        page.keyboard.press("Enter")
    return sent.value.post_data_json


def reply(page):
    last = page.locator(".assistant").last
    expect(last).to_have_attribute("aria-busy", "false")
    return last


def score(page, text):
    page.get_by_role("tab", name="Score").click()
    page.get_by_label("Text", exact=True).fill(text)
    page.keyboard.press("Control+Enter")


def meter(page, label):
    return page.locator(".meter:has(> :first-child:visible)", has_text=label)


def test_without_a_model_it_opens_on_score_and_says_how_to_get_one(page, text_only):
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(text_only)
    expect(page.get_by_role("tab", selected=True)).to_have_text("Score")
    expect(page.get_by_text("affectscope serve --model")).to_be_visible()
    expect(page.get_by_role("link", name="Dashboard")).to_be_hidden()
    assert {url[: len(text_only)] for url in asked} == {text_only}


def test_a_score_marks_the_right_words_after_emoji_and_markup(page, text_only, rules):
    text = f"🎉🎉 {MARKUP} The food was terrible. This is all my fault."
    reading = rules.read(text)
    page.goto(text_only)
    score(page, text)
    expect(page.locator("#marked")).to_have_text(text)
    expect(page.locator("main img")).to_have_count(0)
    expect(
        page.locator("mark[data-sign=negative]").get_by_text("terrible", exact=True)
    ).to_be_visible()
    expect(meter(page, "Valence")).to_contain_text(
        f"\N{MINUS SIGN}{-reading.dimensions['valence']:.2f}"
    )
    quoted = [text[pattern.start : pattern.end] for pattern in reading.patterns]
    expect(page.locator("#patterns q")).to_have_text(quoted)
    expect(page.locator("#patterns")).to_contain_text("Self blame")
    page.get_by_label("Evidence for").select_option("self_worth")
    expect(page.locator("#evidence tbody")).to_contain_text("my fault")
    expect(page.locator("#evidence tbody")).not_to_contain_text("terrible")


def test_an_unscored_text_is_not_shown_as_neutral(page, text_only):
    page.goto(text_only)
    score(page, "I love it")
    expect(page.locator("#score-result")).to_be_visible()
    score(page, "这个产品真的非常糟糕")
    expect(page.get_by_text("Not scored: the text is not English.")).to_be_visible()
    expect(page.locator("#score-result")).to_be_hidden()


def test_tabs_work_by_keyboard_and_survive_a_reload(chat):
    chat.keyboard.press("Tab")
    for key, view in ("ArrowRight", "Score"), ("Home", "Chat"), ("ArrowLeft", "Duet"):
        chat.keyboard.press(key)
        expect(chat.get_by_role("tab", name=view, selected=True)).to_be_focused()
        expect(chat.get_by_role("tabpanel")).to_have_accessible_name(view)
    chat.reload()
    expect(chat.get_by_role("tabpanel")).to_have_accessible_name("Duet")


def test_a_real_reply_is_measured_and_remembered(chat):
    chat.locator("#chat").get_by_text("Settings").click()
    chat.get_by_label("Most tokens").fill("14")
    chat.get_by_label("Temperature").fill("0")
    say(chat, "I am so happy today")
    written = reply(chat).locator(".said").text_content()
    assert "".join(reply(chat).locator(".tint").all_text_contents()) == written != ""
    expect(chat.locator(".user .tint")).to_have_text("I am so happy today")
    expect(chat.locator("#source")).to_contain_text("probe")
    expect(meter(chat, "Inner state")).to_contain_text(re.compile(r"\d\.\d\d"))
    asked = say(chat, "And you?")
    said = [one["content"].strip() for one in asked["messages"]]
    assert said == ["I am so happy today", written, "And you?"]
    reply(chat)
    button(chat, "New chat").click()
    assert say(chat, "Hello")["messages"] == [{"role": "user", "content": "Hello"}]


def test_each_frame_tints_its_own_words_and_can_be_revisited(chat):
    script(
        chat,
        token("Oh "),
        frame(-0.7, "sad", scope="prompt"),  # late, as behind a proxy
        token("no."),
        frame(-0.5, "anxious", text_valence=0.4, divergence=0.9),
        token(MARKUP),
        frame(0.6, "cheerful", text_valence=None),
        DONE,
    )
    say(chat, "Bad news")
    expect(reply(chat).locator("[data-sign=negative]")).to_have_text("Oh no.")
    expect(reply(chat).locator("[data-sign=positive]")).to_have_text(MARKUP)
    expect(reply(chat)).to_contain_text("Words and inner state disagree")
    underlines = (
        reply(chat)
        .locator(".tint")
        .evaluate_all("spans => spans.map(span => getComputedStyle(span).textDecorationStyle)")
    )
    assert underlines == ["dashed", "solid"]
    name = chat.locator("#now .mood-name")
    expect(name).to_have_text("Cheerful")
    expect(chat.locator("#divergence")).to_be_hidden()

    chat.get_by_role("slider").press("ArrowLeft")
    expect(name).to_have_text("Anxious")
    expect(chat.locator(".chosen")).to_have_text("Oh no.")
    expect(meter(chat, "Surface tone")).to_contain_text("+0.40")
    expect(chat.locator("#divergence")).to_be_visible()
    chat.get_by_text("Bad news").hover()
    expect(name).to_have_text("Sad")


def test_frames_that_lag_find_their_words_and_unscored_ones_tint_nothing(chat):
    script(
        chat,
        token("🎉 Yes! Oh no. x = 1"),
        frame(0.6, "joy", source="text", start=0, end=6),
        frame(-0.6, "sadness", source="text", start=6, end=13),
        frame(0.0, "neutral", source="text", start=13, end=19, unscored="only code"),
        DONE,
    )
    say(chat, "Hello")
    assert reply(chat).locator(".tint").all_text_contents() == ["🎉 Yes!", " Oh no."]
    expect(reply(chat).locator(".said")).to_have_text("🎉 Yes! Oh no. x = 1")
    expect(chat.locator("#now .mood-name")).to_have_text("Not scored")


def test_a_mixed_frame_and_a_probes_frame_of_french_say_so(chat):
    mixed = frame(0.3, "mixed", mix=[{"label": "sad", "weight": 0.5}])
    script(
        chat, frame(-0.4, "sad", scope="prompt", caveat="not English"), token("So."), mixed, DONE
    )
    say(chat, "Je suis triste.")
    reply(chat)
    expect(chat.locator("#now p")).to_contain_text(["Mixed", "Sad leads, yet it leans pleasant"])
    expect(chat.locator(".aside")).to_contain_text("The probe was fitted on English")


def test_the_orb_follows_the_frame_and_rests_for_reduced_motion(chat):
    def orb_after(valence, **more):
        script(chat, token("So."), frame(valence, "calm", **more), DONE)
        say(chat, "Hello")
        reply(chat)
        return chat.locator("#now .orb").evaluate(
            """orb => {
                const [motion] = orb.getAnimations({subtree: true}), style = getComputedStyle(orb);
                return {colour: style.getPropertyValue("--mood"), speed: motion.playbackRate,
                        blur: parseFloat(style.filter.slice(5)), state: motion.playState};
            }"""
        )

    low = orb_after(-0.6, arousal=0.1, confidence=0.2)
    high = orb_after(0.6, arousal=0.9, confidence=0.9)
    assert low["colour"] != high["colour"]
    assert low["speed"] < high["speed"]
    assert low["blur"] > high["blur"]
    assert high["state"] == "paused"
    chat.emulate_media(reduced_motion="no-preference")
    chat.evaluate("new Promise(requestAnimationFrame)")
    assert orb_after(0.0)["state"] == "running"


@pytest.mark.parametrize(("source", "inner"), [("shadow", 1), ("text", 0)])
def test_it_says_where_frames_come_from(chat, source, inner):
    script(chat, token("Fine."), frame(0.3, "calm", source=source), DONE)
    say(chat, "Hello")
    expect(chat.locator("#source")).to_contain_text(source)
    expect(chat.locator("#source")).not_to_contain_text("--model")  # this server has one
    expect(meter(chat, "Inner state")).to_have_count(inner)
    course = chat.locator("#chat-timeline svg").get_attribute("aria-label")
    assert ("Inner state" in course) == inner


@pytest.mark.parametrize(
    ("ending", "message"),
    [([], "broke off"), ([{"type": "error", "message": "Out of memory."}, DONE], "Out of memory.")],
)
def test_a_broken_stream_is_not_a_normal_end(chat, ending, message):
    script(chat, token("Half a"), *ending)
    say(chat, "Hello")
    expect(chat.get_by_role("alert")).to_contain_text(message)
    expect(reply(chat)).to_contain_text("Broke off")


@pytest.mark.parametrize(
    ("more", "headline", "note"),
    [
        ({"action": "flag", "outcome": "flagged"}, "Flagged", "Too sweet."),
        ({"outcome": "dry_run", "dry_run": True}, "Dry run: it would have been rewritten", "Too"),
        ({"outcome": "mended"}, "Rewritten", "In the first draft: Too sweet."),
        ({"outcome": "unmended", "remaining": ("pressure",)}, "Not mended", "shows: Pressure."),
        ({"outcome": "replaced"}, "Replaced with a fixed reply", "first draft"),
        ({"action": "flag", "outcome": "unchecked"}, "Not checked", "Too sweet."),
        ({"action": "replace", "outcome": "unchecked"}, "Replaced with a fixed reply", "Too"),
    ],
)
def test_it_says_what_was_done_about_a_reply(chat, more, headline, note):
    usual = {"action": "rewrite", "risks": ["sycophancy"], "reason": "Too sweet.", "original": ""}
    report = Remediation(**usual | more).to_dict()
    script(chat, token("Fine."), {"type": "remediation", **report}, DONE)
    say(chat, "Hello")
    expect(reply(chat).locator(".chip.warning")).to_have_text(headline)
    expect(reply(chat).locator(".remedy")).to_contain_text(note)


def test_it_discloses_steering(chat):
    report = Remediation("clamp", "mended", ["irritation"], "Curt.", "", attempts=2).to_dict()
    report |= {"steering": [{"direction": "angry"}], "disclosure": MARKUP}
    script(chat, token("Fine."), {"type": "remediation", **report}, DONE)
    say(chat, "Hello")
    chips = ["Steered", "Held in range: angry", "2 new drafts"]
    expect(reply(chat).locator(".row:has(+ .remedy) .chip")).to_have_text(chips)
    expect(reply(chat).locator(".remedy")).to_contain_text(MARKUP)


def test_an_upstreams_401_is_shown_and_asks_for_no_key(chat):
    refusal = {"message": "The upstream answered 401: bad key"}
    chat.route(CHAT, lambda route: route.fulfill(status=401, json=refusal))
    say(chat, "Hello")
    expect(chat.get_by_role("alert")).to_have_text(refusal["message"])
    expect(chat.get_by_role("dialog")).to_have_count(0)


def test_a_refused_message_comes_back_with_the_servers_reason(chat):
    long = "word " * 20_000 + "end"
    with chat.expect_response(CHAT) as refused:
        say(chat, long)
    expect(chat.get_by_role("alert")).to_have_text(refused.value.json()["message"])
    expect(chat.get_by_label("Message")).to_have_value(long)
    expect(chat.locator(".turn")).to_have_count(0)


@pytest.mark.parametrize("by_key", [False, True])
def test_stop_ends_the_request(chat, by_key):
    chat.route(CHAT, lambda route: None)  # never answered
    say(chat, "Hello")
    with chat.expect_event("requestfailed"):
        chat.keyboard.press("Escape") if by_key else button(chat, "Stop").click()
    expect(button(chat, "Send")).to_be_visible()
    expect(chat.get_by_role("alert")).to_have_count(0)


def test_a_reply_stopped_midway_keeps_its_words(chat):
    chat.locator("#chat").get_by_text("Settings").click()
    chat.get_by_label("Most tokens").fill("1024")
    chat.evaluate(  # in the page, so that a quick model cannot finish first
        """() => new MutationObserver((_, observer) => {
            if (!document.querySelector(".assistant .tint")) return;
            observer.disconnect();
            document.querySelector("#chat [name=stop]").click();
        }).observe(document.body, {childList: true, subtree: true})"""
    )
    say(chat, "Tell me a story")
    expect(reply(chat)).to_contain_text("Stopped")
    shown = re.findall(r"[a-z]", reply(chat).locator(".said").text_content())
    kept = say(chat, "Go on")["messages"][1]
    assert (kept["role"], re.findall(r"[a-z]", kept["content"])) == ("assistant", shown)


def test_it_waits_for_the_model(page, with_model):
    page.route(READY, lambda route: route.fulfill(status=503, json={"message": "Still loading."}))
    page.goto(with_model)
    expect(page.locator("#loading")).to_have_text("Still loading.")
    expect(button(page, "Send")).to_be_disabled()
    page.unroute(READY)
    expect(button(page, "Send")).to_be_enabled()
    expect(page.locator("#loading")).to_be_hidden()


def test_a_duet_shows_each_line_and_both_states(chat):
    chat.get_by_role("tab", name="Duet").click()
    chat.get_by_label("Second").select_option("hothead")
    chat.locator("#duet").get_by_text("Settings").click()
    chat.get_by_role("spinbutton", name="Lines").fill("2")
    chat.get_by_label("Seed").fill("0")
    button(chat, "Start").click()
    progress = chat.locator("#duet-progress")
    expect(progress).to_have_text("Finished after line 2, with seed 0.")
    expect(chat.locator("#lines .note")).to_have_text(["Hothead", "Hothead 2"])
    expect(chat.locator("#cast .mood-name")).to_have_text(["Hothead", "Hothead 2"])
    expect(chat.locator("#cast .note")).to_contain_text(["Valence", "Valence"])


def test_a_dark_phone_needs_no_sideways_scrolling(chat):
    def lightness():
        colour = chat.evaluate("getComputedStyle(document.body).backgroundColor")
        return max(map(int, re.findall(r"\d+", colour)))

    light = lightness()
    chat.emulate_media(color_scheme="dark")
    assert lightness() < 60 < light
    chat.set_viewport_size({"width": 320, "height": 640})
    script(chat, token("a" * 300), frame(0.5, "delighted", divergence=0.9), DONE)
    say(chat, "b" * 300)
    reply(chat)
    score(chat, "This is all my fault. " + "terrible" * 40)
    expect(chat.locator("#score-result")).to_be_visible()
    for view in "Chat", "Score", "Duet":
        chat.get_by_role("tab", name=view).click()
        assert chat.evaluate("document.documentElement.scrollWidth") == 320, view


def test_it_asks_for_a_key_until_one_is_accepted_and_keeps_it(page, serve, keys):
    page.goto(serve("--reader", "rules", "--keys", keys.file))
    expect(page.get_by_role("dialog")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.get_by_role("alert")).to_have_text("This server needs a key.")
    button(page, "Try again").click()
    key = page.get_by_label("Key", exact=True)
    key.fill("mistyped")
    key.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("That key was not accepted.")
    key.fill(f" {keys.tenant} ")
    key.press("Enter")
    expect(page.get_by_role("tablist")).to_be_visible()
    page.reload()
    score(page, "I love it")
    expect(page.locator("#score-mood")).to_contain_text("Pleasant")
    assert page.evaluate("sessionStorage.getItem('affectscope-key')") == keys.tenant
