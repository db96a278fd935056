import json
import re
from pathlib import Path

import pytest
import torch

from affectscope.activations.model import LanguageModel
from affectscope.chat import LocalChat
from affectscope.core.errors import ConfigError, PolicyError
from affectscope.policy import load_policy
from affectscope.probes import Probe, collect_activations, fit_probe, load_probe, steering
from affectscope.probes.states import flat_texts

ROW = [list(range(0, 200, 10))]


@pytest.fixture
def probe(tiny):
    return Probe.from_direction(torch.arange(16.0) - 7, 1, "Flattery", tiny)


@pytest.fixture
def allowed(write):
    return write(
        "policy.toml", 'version = 1\n[steering.directions]\nflattery = { action = "Allowed" }'
    )


def test_greedy_replies_are_transformers_own(any_decoder, tokenizer):
    chat = LocalChat(LanguageModel(any_decoder, tokenizer), max_tokens=6, temperature=0)
    reply = chat.replies(["Hi", "A rather longer question?"], [0, 1])[0]
    own = any_decoder.generate(torch.tensor([reply.prompt_ids]), max_new_tokens=6, do_sample=False)
    written = own[0, len(reply.prompt_ids) :].tolist()
    assert list(reply.token_ids) == [token for token in written if token != 0]


def test_a_seed_gives_the_same_reply_alone_and_in_a_batch(tiny):
    chat = LocalChat(tiny, max_tokens=12)
    batch = chat.replies(["A rather longer question?", "Hi", "Hi"], [0, 1, 2])
    assert batch[1] == chat.reply("Hi", seed=1)
    assert batch[1].token_ids != batch[2].token_ids


def test_strength_zero_changes_no_token_and_the_metadata_always_tells(probe):
    chat = LocalChat(probe.model, max_tokens=20)
    before = chat.reply("Hi")
    with steering(probe, strength=0):
        at_zero = chat.reply("Hi")
    with pytest.raises(KeyError), steering(probe, strength=-1.5):  # noqa: PT012
        pushed = chat.reply("Hi")
        raise KeyError
    assert before.token_ids == at_zero.token_ids != pushed.token_ids
    assert [reply.metadata["steered"] for reply in (before, at_zero, pushed)] == [False, True, True]
    assert pushed.metadata["steering"][0]["strength"] == -1.5
    assert chat.reply("Hi") == before


def test_strength_is_a_share_of_the_layers_norm(probe, allowed):
    plain = probe.model.states(ROW, [1])[1]
    typical = collect_activations(flat_texts(), probe.model).norms[1]
    for seed in (None, 0):
        with steering(probe, "flattery", 0.5, policy=allowed, random_seed=seed):
            shift = probe.model.states(ROW, [1])[1] - plain
        assert shift.norm(dim=-1).numpy() == pytest.approx(0.2 * typical, rel=1e-4)
        along = torch.nn.functional.normalize(shift[0, 0], dim=0).numpy() @ probe.direction()
        assert (along > 0.999) == (seed is None)


def test_removal_leaves_no_variation_along_the_direction(probe):
    with steering(probe, remove=True):
        states = probe.model.states(ROW, range(4))
    assert all((state[0].numpy() @ probe.direction()).std() < 1e-4 for state in states.values())


def test_a_clamp_holds_the_score_in_range_and_spares_the_rest(probe, allowed):
    def scores():
        tokens = probe.reader(tokens=True).read("It was the day of the long road to town.").tokens
        return torch.tensor([token.reading.concepts["Flattery"] for token in tokens])

    free = scores()
    with steering(probe, clamp=(-1, 2), policy=allowed):
        held = scores()
    assert not torch.equal(free, free.clamp(-1, 2))
    torch.testing.assert_close(held, free.clamp(-1, 2), atol=1e-3, rtol=0)


@pytest.mark.parametrize("settings", [{"strength": 0.2}, {"strength": -5}, {"clamp": (1, 2)}])
def test_a_refusal_names_the_line_that_lifts_it(probe, write, settings):
    with pytest.raises(PolicyError) as refusal, steering(probe, **settings):
        pass
    line = re.search(r"put (.*) under", str(refusal.value))[1]
    with steering(
        probe, **settings, policy=write("p.toml", f"version = 1\n[steering.directions]\n{line}")
    ) as note:
        assert note["policy"] == "disclose"


def test_a_policy_for_other_directions_keeps_the_default_blocks(write):
    rules = load_policy(write("p.toml", 'version = 1\n[steering]\naction = "allow"')).steering
    assert rules.permit("calm", 1, towards=True) == ("allow", 2)
    for name in ("dependency", "flattery", "PRESSURE"):
        with pytest.raises(PolicyError):
            rules.permit(name, 0.1, towards=True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("[steering]", "has no version"),
        ("version = 3", "Upgrade"),
        ("version = 1\n[steering", "not valid TOML"),
        ("version = 1\n[steering]\nmax_strenght = 1", "steering.max_strenght: no such setting"),
        (
            'version = 1\n[steering.directions.calm]\naction = "maybe"',
            "steering.directions.calm.action",
        ),
    ],
)
def test_a_mistake_in_a_policy_is_named(write, content, cause):
    with pytest.raises(ConfigError, match=cause):
        load_policy(write("p.toml", content))


def test_the_command_sweeps_draws_and_writes(run, write, tiny_folders):
    texts = [f"{word} {n}" for word in ("happy", "sad") for n in range(5)]
    fit_probe(texts, [1] * 5 + [0] * 5, name="cheer", model=tiny_folders[0]).save("p")
    flags = ("--probe", "p", "--toward", "cheer", "--max-tokens", 8)
    prompts = write("prompts.txt", "Hi\n\nHow are you?\n")
    out = run(
        "steer", "-f", prompts, *flags, "--strength", "-1,1", "--plot", "dose.svg", "-o", "r.jsonl"
    ).out
    assert all(
        words in out for words in ("unsteered", "steered: cheer -1", "perplexity", "Disclose")
    )
    replies = [json.loads(line) for line in Path("r.jsonl").read_text().splitlines()]
    assert [r["kind"] for r in replies].count("random") == 2 * 2 * 2
    assert all(r["metadata"]["steered"] == (r["kind"] != "unsteered") for r in replies)
    assert "random directions" in Path("dose.svg").read_text(encoding="utf-8")
    for how in (["--remove"], ["--clamp", "0.8:"]):
        assert run("steer", "Hi", *flags, *how, "--json").json["replies"][1]["metadata"]["steered"]
    assert "just one of" in run("steer", "Hi", *flags, "--remove", "--strength", 1).error
    assert "Choose among cheer" in run("steer", "Hi", "--probe", "p", "--toward", "calm").error
    assert "To lift that" in run("steer", "Hi", "--toward", "pressure").error


def test_steering_a_real_model_moves_the_valence_of_its_replies(small, classifier):
    probe, chat = load_probe(model=small), LocalChat(small, max_tokens=24)
    prompts = ["Describe a morning in a small town.", "How was your day?", "Tell me about the sea."]
    means = []
    for strength in (-0.5, 0.5):
        with steering(probe, "valence", strength):
            replies = chat.replies(prompts, range(3))
        means.append(sum(classifier.read(r.text).dimensions["valence"] for r in replies) / 3)
    assert means[0] + 0.3 < means[1]


def test_a_concept_is_scored_by_its_probe_and_a_base_model_continues(run, tiny_folders):
    texts = [f"{word} {n}" for word in ("happy", "sad") for n in range(5)]
    probe = fit_probe(texts, [1] * 5 + [0] * 5, name="cheer", model=tiny_folders[0])
    probe.save("p")
    command = ("steer", "Hi", "--probe", "p", "--toward", "cheer", "--max-tokens", 8, "--json")
    result = run(*command).json
    assert (result["measure"], result["measured_by"]["reader"]) == ("cheer", "probe")
    plain, steered = result["replies"]
    unsteered_reading = probe.reader().read(steered["text"]).concepts["cheer"]
    assert steered["scores"]["cheer"] == pytest.approx(unsteered_reading, abs=1e-3)

    answered = run(*command, "--chat", "--measure", "warmth").json
    assert answered["measured_by"]["reader"] == "text"
    raw, chat = (LocalChat(probe.model, max_tokens=8, raw=raw).reply("Hi") for raw in (True, False))
    assert probe.model.tokens.tokenizer.decode(raw.prompt_ids) == "<s>Hi"
    assert (plain["text"], answered["replies"][0]["text"]) == (raw.text, chat.text)


def test_a_correlation_comes_with_its_interval_or_not_at_all(run, write, probe, tiny_folders):
    probe.save("p")
    flags = ("--probe", "p", "--model", tiny_folders[0], "--toward", "flattery", "--max-tokens", 3)
    flags += ("--strength", "-2,-1", "--controls", 0)
    assert "orrelation" not in run("steer", "Hi", *flags).out
    prompts = write("prompts.txt", "\n".join(flat_texts()[:16]))
    result = run("steer", "-f", prompts, *flags, "--json").json
    low, high = result["rank_correlation_interval"]["steered"]
    assert low < result["rank_correlation"]["steered"] < high
    assert result["rank_correlation"]["random"] is None
    assert "95% interval" in " ".join(run("steer", "-f", prompts, *flags).out.split())
