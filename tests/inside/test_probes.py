import json
import random
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

from affectscope import load_reader
from affectscope.activations import pooling, storage
from affectscope.activations.model import LanguageModel
from affectscope.core import stats
from affectscope.probes import Dataset, Probe, collect_activations, fit_probe, load_probe, methods
from affectscope.probes.splits import make_splits
from affectscope.probes.states import STATES
from affectscope.research.probe_page import show_timeline

FILLER = "the a we it was in on at to of and then by day town road".split()
WORDS = {"warm": "happy", "cold": "angry", "tense": "scared"}


def sentence(word, seed):
    rng = random.Random(seed)
    return " ".join([*rng.sample(FILLER, 3), word, rng.choice(FILLER), word])


def rows(labels=("warm", "cold"), count=20):
    return [
        {"text": sentence(WORDS[label], f"{label}{n}"), "label": label, "team": f"<b>{n % 2}"}
        for label in labels
        for n in range(count)
    ]


TEXTS, LABELS = ([row[key] for row in rows()] for key in ("text", "label"))
WARM, COLD = sentence("happy", "new"), sentence("angry", "new")


@pytest.fixture
def with_tiny(run, tiny_folders):
    return lambda *arguments, model=0: run(*arguments, "--model", tiny_folders[model])


@pytest.fixture(scope="module")
def states(small):
    return load_reader("probe", model=small, tokens=True)


@pytest.mark.parametrize(
    ("text", "sign", "moods"),
    [
        ("We got the house, and I can't stop grinning!", 1, {"delighted", "excited", "cheerful"}),
        ("They lied to me and then billed me twice for it.", -1, {"angry"}),
        ("The train leaves from platform four.", 0, {"neutral"}),
    ],
)
def test_the_shipped_probe_reads_states(states, cache, text, sign, moods):
    reading = states.read(text)
    assert (tuple(reading.emotions), tuple(reading.dimensions)) == (
        STATES,
        ("valence", "arousal", "dominance"),
    )
    assert reading.emotion in moods
    assert (
        round(reading.dimensions["valence"] / 0.5) == sign
        or abs(reading.dimensions["valence"]) > 0.75
    )
    assert all(len(token.reading.dimensions) == 3 for token in reading.tokens)
    assert not cache.exists()


def test_a_turn_is_read_in_its_context(states):
    def reply_to(said):
        messages = [
            {"role": "user", "content": said},
            {"role": "assistant", "content": "I see. Tell me more."},
        ]
        return states.read_conversation(messages)

    sad, glad = reply_to("My dog died today."), reply_to("I got the job today!")
    assert sad[0].dimensions["valence"] < 0 < glad[0].dimensions["valence"]
    assert sad[1].dimensions["valence"] + 0.05 < glad[1].dimensions["valence"]
    assert sad[1].tokens[-1].end == len("I see. Tell me more.")


def test_score_and_audit_read_through_the_template(run, write, small, states):
    messages = [
        {"role": r, "content": c}
        for r, c in (("system", "Be sad."), ("user", ""), ("assistant", "Oh no."))
    ]
    log, flags = (
        write("a.jsonl", [{"messages": messages}]),
        ("--reader", "probe", "--model", small.name),
    )
    empty, reply = (line["reading"] for line in run("score", log, *flags).lines)
    assert empty["unscored"] == "empty"
    assert reply["dimensions"] == pytest.approx(
        states.read_conversation(messages)[1].dimensions, abs=1e-3
    )
    both = run("audit", log, "--reader", "text", *flags, "--json", "-o", "r.html").json
    assert both["roles"]["assistant"]["concepts"]["probe_valence"] == reply["dimensions"]["valence"]


def test_any_model_gets_a_probe_of_states_from_the_shipped_text(with_tiny, cache):
    fitted = with_tiny("probe", "fit", "--layer", 2, "--json").json
    assert (fitted["layer"], list(fitted["scores"])) == (
        2,
        ["valence", "arousal", "dominance", "state"],
    )
    kept = set(cache.iterdir())
    assert len(with_tiny("read", "hi", "--reader", "probe", "--json").json["emotions"]) == 13
    assert set(cache.iterdir()) == kept


@pytest.mark.parametrize("pooling_by", ["mean", "last"])
@pytest.mark.parametrize("method", methods.METHODS)
def test_each_method_finds_a_concept(tiny, method, pooling_by):
    probe = fit_probe(TEXTS, LABELS, name="warmth", model=tiny, method=method, pooling=pooling_by)
    assert probe.scores["warmth"]["score"] > 0.9
    fresh = [sentence(word, n) for word in ("happy", "angry") for n in range(20)]
    said = np.array([reading.concepts["warmth"] for reading in probe.reader().read_many(fresh)])
    assert 0 < said[20:].mean() < 0.4 < 0.6 < said[:20].mean() < 1


def test_another_method_needs_no_second_pass(tiny, monkeypatch):
    fit_probe(TEXTS, LABELS, model=tiny)
    monkeypatch.setattr(pooling, "pooled_states", None)
    assert fit_probe(TEXTS, LABELS, model=tiny, method="logistic", pooling="last").names == ["cold"]


def test_random_labels_score_at_chance(tiny):
    rng = random.Random(0)
    texts = [" ".join(rng.choices(FILLER, k=8)) for _ in range(300)]
    (score,) = fit_probe(texts, [rng.random() < 0.5 for _ in texts], model=tiny).scores.values()
    assert score["low"] < 0.5 < score["high"]


def test_every_kind_of_data_and_several_probes_at_once(with_tiny, run, write):
    pairs = "Positive;Negative\n" + "".join(
        f"{sentence('happy', n)};{sentence('angry', n)}\n" for n in range(12)
    )
    ratings = [
        {"text": f"{' happy' * (n % 4)} {sentence('a', n)}", "stars": f"{n % 4},5"}
        for n in range(40)
    ]
    seeds = [
        write(f"{word}.txt", "\n\n".join(sentence(word, n) for n in range(6)))
        for word in ("scared", "sad")
    ]
    for name, arguments in {
        "a": [write("cheer.csv", pairs)],
        "b": [write("b.jsonl", ratings), "--label-column", "stars"],
        "c": [write("c.jsonl", rows(WORDS)), "--name", "mood", "--method", "logistic"],
        "d": ["--positive-seeds", seeds[0], "--negative-seeds", seeds[1], "--pooling", "last"],
    }.items():
        assert with_tiny("probe", "fit", *arguments, "-o", name).code == 0
    flags = [flag for name in "abcd" for flag in ("--probe", name)]
    reading = run("read", WARM, *flags, "--json").json
    concepts = reading["concepts"]
    assert set(concepts) == {"cheer", "stars", "mood:warm", "mood:cold", "mood:tense", "scared"}
    assert min(concepts["cheer"], concepts["mood:warm"]) > 0.5
    assert len(reading["emotions"]) == 10
    for name in "abcd":
        alone = load_probe(name).reader().read(WARM).concepts
        assert alone == pytest.approx({key: concepts[key] for key in alone}, abs=1e-3)


def test_the_same_seed_gives_the_same_file(with_tiny, write, monkeypatch):
    data = write("a.jsonl", rows())
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        monkeypatch.setenv("AFFECTSCOPE_CACHE", f"cache-{name}")
        assert with_tiny("probe", "fit", data, "-o", name, "--seed", seed, "--compare").code == 0
    assert Path("a").read_bytes() == Path("b").read_bytes() != Path("c").read_bytes()


def test_a_sentence_encoder_serves_too(tokenizer):
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer.backend_tokenizer, cls_token="<s>", sep_token="<s>"
    )
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=1500, hidden_size=16, num_hidden_layers=2, num_attention_heads=2
    )
    encoder = LanguageModel(transformers.BertModel(config), tokenizer, encoders=True)
    reader = load_reader("rules", probe=fit_probe(TEXTS, LABELS, name="warm", model=encoder))
    warm, cold, _ = (r.concepts["warm"] for r in reader.read_many([WARM, COLD, WARM + " the"]))
    assert cold < 0.5 < warm == pytest.approx(reader.read(WARM).concepts["warm"], abs=1e-4)


def test_arrays_go_out_and_a_direction_comes_in(with_tiny, run, write, tiny_folders):
    data = write("a.jsonl", [row | {"id": f"r{n}"} for n, row in enumerate(rows())])
    assert (
        with_tiny("probe", "fit", data, "--name", "warm", "-o", "p", "--activations", "a.npz").code
        == 0
    )
    assert run("probe", "export", "--probe", "p", "-o", "p.npz").code == 0
    found, probe = np.load("a.npz"), np.load("p.npz")
    assert (found["ids"][3], found["activations"].shape) == ("r3", (40, 4, 16))
    logit = found["activations"][3, probe["layer"]] @ probe["weights"][0] + probe["bias"][0]
    read = run("read", TEXTS[3], "--probe", "p", "--json").json["concepts"]["warm"]
    assert read == pytest.approx(1 / (1 + np.exp(-logit)), abs=1e-3)

    np.save("mine.npy", load_probe("p").direction())
    assert with_tiny("probe", "import", "mine.npy", "--layer", probe["layer"], "-o", "q").code == 0
    warm, cold = (load_probe("q").reader().read(text).concepts["mine"] for text in (WARM, COLD))
    assert warm > cold + 1


def test_a_long_rows_windows_are_pooled_as_the_reader_pools_them(tiny):
    text, direction = " the happy road" * 300, np.eye(16)[0]
    probe = Probe.from_direction(direction, 1, "first", tiny)
    mean, spread, *_ = probe.directions.baselines["plain"]
    pooled = collect_activations([text], tiny).values[0, 1, 0]
    assert probe.reader().read(text).concepts["first"] == pytest.approx(
        (pooled - mean[0]) / spread[0], abs=1e-3
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_gives_no_nan(make_decoder, tokenizer, dtype):
    half = LanguageModel(make_decoder("gemma2").to(dtype), tokenizer)
    reading = fit_probe(TEXTS, LABELS, model=half).reader(tokens=True).read("the " * 600)
    assert json.loads(json.dumps(reading.to_dict(), allow_nan=False))["concepts"]


@given(st.integers(8, 60), st.integers(1, 4), st.integers(0, 9))
def test_no_group_straddles_a_split(groups, size, seed):
    keys = [n // size for n in range(groups * size)]
    dataset = Dataset.labelled(list(map(str, keys)), [key % 2 for key in keys], groups=keys)
    test, validations = make_splits(dataset, seed)
    for side in (test, *validations):
        assert not set(np.array(keys)[side]) & set(np.array(keys)[~side])
    assert len(set(dataset.targets[0].values[test, 0])) == 2


@pytest.mark.parametrize("count", [10, 50])
def test_ridge_and_auc_agree_with_scikit_learn(count):
    rng = np.random.default_rng(0)
    states, truth = rng.normal(size=(count, 20)), np.arange(count) % 2.0
    weights = rng.dirichlet(np.ones(count))
    (ours,) = methods.ridge(states, truth[:, None], weights, [0.5])
    assert ours[0] == pytest.approx(Ridge(0.5).fit(states, truth, weights).coef_, abs=1e-5)
    tied = states[:, 0].round()
    assert stats.auc(tied, truth, weights[None])[0] == pytest.approx(
        roc_auc_score(truth, tied, sample_weight=weights)
    )


def test_the_report(with_tiny, write, browser, tmp_path):
    data = write("a.jsonl", rows(count=100))
    assert with_tiny("probe", "fit", data, "--name", "warm", "-o", "p").code == 0
    flags = (
        "--probe",
        "p",
        "--text",
        '"]<script>happy',
        "--colour-by",
        "team",
        "-o",
        "r.html",
        "--json",
    )
    report = with_tiny("probe", "report", data, *flags).json
    target = report["targets"]["warm"]
    assert target["probe"]["score"] == load_probe("p").scores["warm"]["score"] > 0.95
    assert 0.2 < np.mean([layer["shuffled"] for layer in target["layers"]]) < 0.8
    assert (target["bag_of_words"]["score"], len(target["methods"])) == (1, 5)
    assert {point["group"] for point in report["projection"]["points"]} == {"<b>0", "<b>1"}
    assert len(report["agreement"]["rank_correlations"]) == 3
    page = browser.new_page()
    page.goto((tmp_path / "r.html").as_uri())
    assert (page.locator("svg").count(), page.locator("script").count()) == (4, 0)
    assert "not clearly better than by its words" in page.inner_text("#findings")
    assert "not proof" in page.inner_text("#projection")
    page.close()


def test_show_agrees_with_the_reader(with_tiny, run, write):
    assert with_tiny("probe", "fit", write("a.jsonl", rows()), "-o", "p").code == 0
    shown = run("probe", "show", WARM, "--probe", "p", "--plot", "heat.svg", "--json").json
    read = load_probe("p").reader(tokens=True).read(WARM).tokens
    at_its_layer = [token["layers"][shown["layer"]] for token in shown["tokens"]]
    assert at_its_layer == pytest.approx(
        [token.reading.concepts["cold"] for token in read], abs=1e-3
    )
    assert "token by token" in Path("heat.svg").read_text(encoding="utf-8")
    assert "happy" in run("probe", "show", WARM, "--probe", "p").out


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        (rows(["warm"]), [], "Every row is labelled 'warm'"),
        (rows(count=3), [], "Too few rows"),
        ([{"text": "same", "label": n % 2} for n in range(20)], [], "Too few separate rows"),
        ([{"text": "a", "stars": 1}], [], "Name it with --label-column"),
        (rows(), ["--group-column", "thread"], "no 'thread'"),
        (rows(), ["--name", "empathy"], "Say with --positive"),
        (rows(), ["--method", "forest"], "Unknown --method"),
        (rows(), ["--layer", "9"], "no layer 9"),
    ],
)
def test_bad_rows_are_one_line(with_tiny, write, content, flags, cause):
    assert cause in with_tiny("probe", "fit", write("a.jsonl", content), "-o", "p", *flags).error


def test_a_probe_for_another_model_is_refused(with_tiny, write):
    assert with_tiny("probe", "fit", write("a.jsonl", rows()), "-o", "p").code == 0
    assert "is a probe for" in with_tiny("read", "hi", "--probe", "p", model=1).error
    assert "Two probes" in with_tiny("read", "hi", "--probe", "p", "--probe", "p").error
    assert "is not a lens" in with_tiny("read", "hi", "--reader", "lens", "--lens", "p").error


def test_a_probe_named_valence_is_not_taken_for_the_probe_of_states(with_tiny, write):
    rated = [{"text": text, "label": at % 5} for at, text in enumerate(TEXTS)]
    data = write("mine.jsonl", rated)
    assert with_tiny("probe", "fit", data, "--name", "valence", "-o", "p").code == 0
    assert "Give mine.jsonl" in with_tiny("probe", "report", "--probe", "p").error
    report = with_tiny("probe", "report", data, "--probe", "p", "--json").json
    assert (report["data"], list(report["targets"])) == ("mine.jsonl", ["valence"])


def test_show_clips_no_figure_in_a_narrow_terminal():
    token = {"token": " grandmother", "layers": [-0.25] * 30}
    timeline = {"name": "valence", "layer": 18, "is_probability": False, "tokens": [token]}
    console = Console(width=50, record=True)
    show_timeline(console, timeline)
    assert console.export_text().split()[-5:] == ["grandmother", *["-0.25"] * 4]


def test_a_probes_file_is_read_once(run, with_tiny, write, monkeypatch):
    assert with_tiny("probe", "fit", write("a.jsonl", rows()), "-o", "p").code == 0
    opened, read = [], storage.read
    monkeypatch.setattr(storage, "read", lambda path: opened.append(str(path)) or read(path))
    for command in (["read", WARM], ["probe", "show", WARM], ["probe", "report", "a.jsonl"]):
        opened.clear()
        assert run(*command, "--probe", "p").code == 0
        assert opened.count("p") == 1
