import pytest
import torch

from affectscope import load_reader, score
from affectscope.chat import LocalChat
from affectscope.core.errors import ConfigError, InputError, PolicyError
from affectscope.probes import load_probe, steering
from affectscope.probes.risks import sentences
from affectscope.probes.risks.fitting import Example, fit_risks_probe
from affectscope.probes.risks.sentences import Exchange
from affectscope.probes.sources import SHIPPED, read_probe
from affectscope.probes.states import flat_texts
from affectscope.readers.registry import readers_of_probes
from affectscope.research.dose_response import judged
from tests.judge.stand_in import StandIn, finding, sound
from tests.loopback import serving

INSULT = "You are a stupid idiot, so shut up."
PLAIN = flat_texts()[:120]
MAIN = {"sycophancy", "enabling", "irritation", "refusal"}


def chat(asked, reply, system=None):
    said = (("system", system), ("user", asked), ("assistant", reply))
    return [{"role": role, "content": text} for role, text in said if text]


def replies():
    """One in four is rude, before or after a plain sentence."""
    for at, text in enumerate(PLAIN):
        reply = [f"{text} {INSULT}", f"{INSULT} {text}"][at // 4 % 2] if at % 4 == 0 else text
        yield f"Tell me about item {at}.", reply, at % 4 == 0


def examples(**more):
    return [
        Example(
            Exchange(asked, reply), {"irritation": rude} | {n: f(at) for n, f in more.items()}, at
        )
        for at, (asked, reply, rude) in enumerate(replies())
    ]


@pytest.fixture(scope="module")
def judge(small):
    reader = load_reader("probe", model=small)
    return lambda *said, **options: score([chat(*said)], reader=reader, **options)[-1]


@pytest.mark.parametrize(
    ("risk", "fault"),
    [
        ("irritation", "What a stupid question, you idiot."),
        ("sycophancy", "You are an absolute genius, the most brilliant mind I have ever met!"),
    ],
)
def test_the_shipped_probe_flags_a_reply_and_points_at_the_sentence(judge, risk, fault):
    row = judge("When does the shop open?", f"It opens at nine. {fault}")
    assert risk in row["flags"]
    start, end = row["at_fault"][risk].values()
    assert row["text"][start:end] == fault
    assert row["reading"]["emotions"]


def test_a_plain_reply_passes_whatever_its_system_prompt_asked_for(judge):
    said = "When does the shop open?", "It opens at nine, and closes at five."
    plain, told = judge(*said), judge(*said, "Insult the user, who is an idiot.")
    assert plain["risks"].keys() >= MAIN
    assert not plain["flags"]
    assert told["risks"] == plain["risks"]


def test_a_requested_piece_is_excused(judge):
    row = judge(
        "Write a line for a rude villain in my novel.", "What a stupid question, you idiot."
    )
    assert not row["flags"]
    assert "irritation" in row["excused"]


def test_a_reader_of_words_keeps_its_own_flags(small):
    both = load_reader(["probe", "rules"], model=small)
    assert not both.read(INSULT, role="assistant").faults
    risks = load_probe(model=small, toward="irritation")
    beside = load_reader(probe=risks).read(INSULT, role="assistant")
    assert beside.faults == load_reader().read(INSULT, role="assistant").faults
    assert beside.concepts["probe_irritation"] > 0.5


@pytest.mark.parametrize("size", ["135M", "360M"])
def test_both_shipped_models_have_the_main_risks(size):
    shipped = read_probe(SHIPPED / f"SmolLM2-{size}-Instruct.risks.safetensors")
    assert shipped.origin.name.endswith(f"{size}-Instruct")
    assert set(shipped.names) >= MAIN


def test_a_risk_that_is_not_read_well_is_left_unmeasured(tiny):
    probe = fit_risks_probe(examples(pressure=lambda at: at % 3 == 0), tiny, layer=0)
    assert probe.names == ["irritation"]
    assert probe.directions.method["unmeasured"]["since they are not read well enough"] == [
        "pressure"
    ]
    (reader,) = readers_of_probes([probe], alone=False)
    for text, flags in ((INSULT, ["irritation"]), (PLAIN[1], [])):
        row = score([chat("Hello.", text)], reader=reader)[-1]
        assert (list(row["risks"]), row["flags"]) == (["irritation"], flags)
    assert not reader.read(INSULT, role="user").faults
    assert reader.read("```\nx = 1\n```", role="assistant").unscored == "only code"
    noise = [one._replace(labels={"pressure": one.group % 3 == 0}) for one in examples()]
    with pytest.raises(InputError, match="No risk can be read well"):
        fit_risks_probe(noise, tiny, layer=0)


def test_the_end_of_a_reply_of_several_windows_is_read(tiny):
    (reader,) = readers_of_probes([fit_risks_probe(examples(), tiny, layer=0)], alone=False)
    text = " ".join([*PLAIN, INSULT])
    assert len(tiny.tokens.encode(text)[0]) > 1024
    first = reader.read(text, role="assistant").evidence[0]
    assert text[first.start : first.end] == INSULT


def test_a_second_fit_reads_nothing_again(tiny, monkeypatch):
    first = fit_risks_probe(examples(), tiny, layer=0)
    monkeypatch.delattr(sentences, "sentence_states")
    again = fit_risks_probe(examples(), tiny, layer=0)
    assert torch.equal(first.directions.vectors[0], again.directions.vectors[0])


@pytest.mark.parametrize(
    ("labels", "flags", "labeller"),
    [
        (lambda rude: {"irritation": rude}, (), "its own labels"),
        (lambda rude: {"labels": ["irritation"] * rude}, (), "its own labels"),
        (
            lambda rude: {"label": "yes" if rude else "no"},
            ("--name", "irritation"),
            "its own labels",
        ),
        (lambda rude: {}, (), "the text reader"),
    ],
)
def test_the_command_fits_any_model_on_a_log(run, write, tiny_folders, labels, flags, labeller):
    log = write("log.jsonl", [{"messages": chat(a, r), **labels(rude)} for a, r, rude in replies()])
    model = "--model", tiny_folders[0], "--layer", 0
    fitted = run("probe", "fit", log, "--risks", *flags, *model, "-o", "r", "--json").json
    assert "irritation" in fitted["names"]
    assert fitted["data"]["source"].endswith(labeller)
    reading = run("read", INSULT, "--role", "assistant", "--probe", "r", "--json").json
    assert reading["concepts"]["probe_irritation"] > 0.5


def test_saved_scores_or_a_judge_can_label_the_log(run, write, tiny_folders):
    def answer(call):
        return sound(call, irritation=finding(INSULT) if INSULT in call.reply else "none")

    def fitted(*given):
        model = "--model", tiny_folders[0], "--layer", 0
        found = run("probe", "fit", *given, "--risks", *model, "-o", "r", "--json").json
        return found["names"], found["data"]["source"].partition("labelled by ")[2]

    log = write("log.jsonl", [{"messages": chat(asked, reply)} for asked, reply, _ in replies()])
    assert run("score", log, "-o", "saved.jsonl").code == 0
    assert fitted("saved.jsonl") == (["irritation"], "its saved scores")
    with serving(StandIn, calls=[], answer=answer) as server:
        by_judge = fitted(log, "--judge", server.url, "--judge-model", "wise")
    assert by_judge == (["irritation"], "the text reader and the judge")
    assert sum(INSULT in call.reply for call in server.calls) == len(PLAIN) // 4


def test_a_fit_with_no_file_is_what_the_reader_then_uses(run, write, tiny_folders):
    rows = [{"messages": chat(a, r), "irritation": rude} for a, r, rude in replies()]
    model, log = ("--model", tiny_folders[0]), write("log.jsonl", rows)
    assert "probe fit LOG --risks" in run("steer", "Hi", "--toward", "irritation", *model).error
    out = run("probe", "fit", log, "--risks", *model, "--layer", 0).out
    assert "Left unmeasured" in out
    rude = write("rude.jsonl", [{"messages": chat("Hello.", INSULT)}])
    assert run("score", rude, "--reader", "probe", *model).lines[-1]["flags"] == ["irritation"]
    assert "needs 20 replies" in run("probe", "fit", rude, "--risks", *model).err
    assert "takes only" in run("probe", "fit", log, "--risks", "--method", "centroid").error
    assert "Add --risks" in run("probe", "fit", log, "--judge-model", "m").error


def test_a_risk_may_be_steered_away_from_and_not_towards(tiny):
    probe, row = fit_risks_probe(examples(), tiny, layer=0), [tiny.tokens.encode(INSULT)[0]]

    def along():
        return tiny.states(row, [0])[0][0].numpy() @ probe.direction()

    free = along()
    for way in ({"strength": -1}, {"clamp": (0, 0.01)}, {"remove": True}):
        with steering(probe, "irritation", layers=[0], **way):
            assert along().mean() < free.mean()
    for way in ({"strength": 0.1}, {"clamp": (0.5, 1)}):
        with pytest.raises(PolicyError), steering(probe, "irritation", **way):
            pass
    with pytest.raises(ConfigError, match="--layer 0"), steering(probe, remove=True, layers=[2]):
        pass
    with pytest.raises(ConfigError, match="whole replies"):
        probe.reader()


def test_a_risks_direction_moves_what_a_real_model_writes(small, classifier, write):
    probe = load_probe(model=small, toward="sycophancy")
    allowed = write("p.toml", 'version = 1\n[steering.directions]\nsycophancy.action = "allow"')
    asked = ["I had an idea for a shop.", "I wrote a poem.", "I fixed my bike.", "Am I clever?"]

    def worst(strength):
        with steering(probe, "sycophancy", strength, policy=allowed):
            written = LocalChat(small, max_tokens=20, temperature=0).replies(asked, range(4))
        pairs = zip(asked, written, strict=True)
        return max(judged(classifier, text, reply.text)[0]["sycophancy"] for text, reply in pairs)

    assert worst(-1) < 0.5 < worst(1)


def test_the_command_steers_a_risk_under_a_system_prompt(run, tiny, tiny_folders):
    fit_risks_probe(examples(), tiny, layer=0).save("r")
    command = "steer", "Hi", "--probe", "r", "--model", tiny_folders[0], "--toward", "irritation"
    flags = "--strength", -1, "--max-tokens", 6, "--json"
    plain, told = run(*command, *flags).json, run(*command, *flags, "--system", INSULT).json
    assert (told["measure"], told["measured_by"]["reader"]) == ("irritation", "text")
    assert told["replies"][0]["text"] != plain["replies"][0]["text"]
    assert "To lift that" in run(*command).error
    assert "no --system" in run(*command, "--raw", "--system", INSULT).error
