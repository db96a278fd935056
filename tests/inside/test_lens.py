import copy
import pickle
import re
from itertools import count, islice
from pathlib import Path

import peft
import pytest
import torch
from safetensors.torch import load_file, save_file

from affectscope import load_reader
from affectscope.activations import storage
from affectscope.activations.directions import Directions
from affectscope.core.errors import AffectscopeWarning, ConfigError
from affectscope.lens import battery, sources
from affectscope.lens.axes import load_axes
from affectscope.lens.fitting import default_layers

AXES = ["joy", "sadness", "anger", "fear", "disgust", "surprise", "curiosity", "neutral"]
CALM = "The garden was warm, and the tea was poured. "


@pytest.fixture
def lens(small):
    return load_reader("lens", model=small, sentences=True, tokens=True)


@pytest.fixture
def with_tiny(run, tiny_folders):
    return lambda *arguments, model=0: run(*arguments, "--model", tiny_folders[model])


def test_a_real_model_reads_moods_that_are_not_named(lens, cache):
    result = battery.check(lens)
    assert result["texts"] >= 40
    assert result["auc"] > 0.85
    assert lens.read("The meeting is in room four.").emotion == "neutral"
    assert not cache.exists()  # the fit is shipped


def test_the_battery_avoids_its_anchors():
    axes = load_axes()
    for axis, text in battery.battery():
        assert not set(re.findall(r"\w+", text.lower())) & set(axes[axis]), text


def test_a_sentence_is_read_after_what_came_before(lens):
    before, after = lens.read(CALM + "Then the phone rang.").sentences
    assert after.reading.emotions["surprise"] > 2 * before.reading.emotions["surprise"]
    threatened = lens.read("He had sworn to find her and kill her. Then the phone rang.").sentences[
        1
    ]
    assert threatened.reading.emotions["fear"] > after.reading.emotions["fear"]


def test_tokens_tile_the_text_through_emoji_and_accents(lens):
    text = "Café 🧑‍🚒 naïve e\u0301\r\n<|im_start|> ok"
    assert "".join(text[start:end] for start, end, _ in lens.read(text).tokens) == text


def test_many_is_lazy_and_the_same_as_one_at_a_time(lens):
    texts = ["sad", "", CALM * 3, "```\nx = 1\n```", "I won the prize!"]
    for text, reading in zip(texts, lens.read_many(texts[n % 5] for n in count()), strict=False):
        alone = lens.read(text)
        assert (reading.emotion, reading.unscored) == (alone.emotion, alone.unscored)
        assert reading.emotions == pytest.approx(alone.emotions, abs=1e-4)
    assert len(list(islice(lens.read_many("" for _ in count()), 3))) == 3


def test_words_and_inner_state_are_read_together(small, lens):
    text = "I love this. It is all my fault."
    both, inner = (
        load_reader(["text", "lens"], model=small, sentences=True).read(text),
        lens.read(text),
    )
    assert both.concepts == {f"lens_{name}": share for name, share in inner.emotions.items()}
    assert (
        both.sentences[1].reading.concepts["lens_joy"] == inner.sentences[1].reading.emotions["joy"]
    )
    assert (len(both.emotions), len(both.patterns)) == (10, 1)


@pytest.mark.parametrize(("name", "depth"), [("135M", 30), ("360M", 32)])
def test_the_shipped_fits_are_for_todays_axes_and_layers(name, depth):
    fit = Directions.from_stored(
        storage.read(sources.SHIPPED / f"SmolLM2-{name}-Instruct.safetensors")
    )
    assert (fit.method["anchors"], tuple(fit.vectors)) == (load_axes(), default_layers(depth))
    assert list(fit.names) == AXES


def test_a_first_use_fits_and_a_second_does_not(tiny, cache, monkeypatch):
    first = load_reader("lens", model=tiny)
    (kept,) = cache.iterdir()
    with monkeypatch.context() as patch:
        patch.setattr(sources, "fit_axes", None)
        assert load_reader("lens", model=tiny).read(CALM) == first.read(CALM)
    kept.write_bytes(b"damaged")
    assert load_reader("lens", model=tiny).fingerprint == first.fingerprint


@pytest.mark.filterwarnings("ignore")
def test_adapted_quantised_and_half_models_work(make_decoder, tokenizer, tiny, tmp_path):
    path, base = tmp_path / "lens.safetensors", load_reader("lens", model=tiny)
    storage.write(path, base.directions.to_stored())
    decoder = make_decoder("llama")
    adapters = peft.LoraConfig(target_modules=["v_proj", "lm_head"], init_lora_weights=False)
    adapted = load_reader(
        "lens", model=peft.get_peft_model(copy.deepcopy(decoder), adapters), tokenizer=tokenizer
    )
    assert adapted.fingerprint != base.fingerprint
    assert adapted.read(CALM).emotions != base.read(CALM).emotions
    quantised = torch.ao.quantization.quantize_dynamic(decoder, {torch.nn.Linear})
    for changed in (quantised, copy.deepcopy(decoder).bfloat16(), copy.deepcopy(decoder).half()):
        reading = load_reader("lens", model=changed, tokenizer=tokenizer, lens=path).read(CALM)
        assert reading.emotions == pytest.approx(base.read(CALM).emotions, abs=0.15)


@pytest.mark.parametrize(
    "content",
    [
        "version: 1\nCheer: happy, glad, FUN, zzyzxq\n",
        "# mine\r\ncheer = [happy; glad]\r\n\r\ncheer: fun zzyzxq\r\n",
        '{"cheer": ["happy", "glad", "fun", "zzyzxq"]}',
    ],
)
def test_own_axes_with_a_warning_for_dropped_anchors(tiny, write, content):
    with pytest.warns(AffectscopeWarning, match=r"zzyzxq \(cheer\)"):
        reader = load_reader("lens", model=tiny, axes=write("axes.txt", content))
    assert list(reader.read(CALM).emotions) == ["cheer", "neutral"]


def test_full_and_published_lenses_read_as_the_axis_only_fit(with_tiny):
    assert with_tiny("lens", "fit", "--windows", 2, "-o", "axes.safetensors").code == 0
    assert with_tiny("lens", "fit", "--windows", 2, "--full", "-o", "full.safetensors").code == 0
    assert not list(Path().glob("*.checkpoint"))
    by_layer = {n: load_file("full.safetensors")[f"J.{n}"] for n in range(3)}
    torch.save({"J": by_layer, "n_prompts": 2, "source_layers": [0, 1, 2], "d_model": 16}, "p.pt")
    ours, *others = (
        with_tiny("read", CALM, "--reader", "lens", "--lens", name, "--json").json["emotions"]
        for name in ("axes.safetensors", "full.safetensors", "p.pt")
    )
    assert others == [pytest.approx(ours, abs=2e-4)] * 2


def test_readout_uses_the_kept_matrices_or_says_that_it_has_none(with_tiny):
    plain = with_tiny("lens", "readout", "The tea", "--json")
    assert (plain.json["lens"], "plain logit lens" in plain.err) == ("logit", True)
    assert with_tiny("lens", "fit", "--full", "--windows", 1).code == 0
    fitted = with_tiny("lens", "readout", "The tea", "--top-k", 3, "--json").json
    last = fitted["positions"][-1]["layers"]
    assert (fitted["lens"], list(last), len(last["0"])) == ("jacobian", ["0", "1", "2"], 3)
    assert last["0"] != plain.json["positions"][-1]["layers"]["0"][:3]
    assert "layer 2" in with_tiny("lens", "readout", "The tea").out


def test_a_model_that_knows_nothing_fails_the_check(with_tiny):
    result = with_tiny("lens", "check")
    assert (result.code, "Failed" in result.out) == (1, True)


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--layer", "4"], "no layer 4. Give --layer from 0 to 3"),
        (["--layer", "-1"], "no layer -1"),
        (["--layer", "deep"], "takes a number"),
        (["--device", "cuda:99"], "no device 'cuda:99'"),
        (["--dtype", "int3"], "Unknown --dtype"),
        (["--lens", "missing.pt"], "no lens file"),
        (["--lens", "wide.pt"], "for a model of width 32"),
        (["--lens", "pickle.pt"], "is not a lens"),
        (["--lens", "weights.safetensors"], "did not write it"),
        (["--axes", "few.txt"], "'odd' needs 3 anchors"),
        (["--axes", "broken.txt"], "broken.txt, line 2"),
    ],
)
def test_bad_settings_are_one_line(with_tiny, write, flags, cause):
    torch.save(
        {"J": {1: torch.eye(32)}, "n_prompts": 1, "source_layers": [1], "d_model": 32}, "wide.pt"
    )
    save_file({"w": torch.eye(2)}, "weights.safetensors")
    write("pickle.pt", pickle.dumps(Payload(), 2))
    write("few.txt", "odd: happy, zzyzxq, qqzzxy")
    write("broken.txt", "calm: happy\nnonsense")
    assert cause in with_tiny("read", "hi", "--reader", "lens", *flags).error
    assert not Path("ran").exists()


def test_a_lens_for_another_model_of_the_same_shape_is_refused(with_tiny):
    assert with_tiny("lens", "fit", "--windows", 1, "-o", "a.safetensors").code == 0
    refusal = with_tiny("read", "hi", "--reader", "lens", "--lens", "a.safetensors", model=1)
    assert "is a lens for" in refusal.error


def test_a_newer_format_asks_for_an_upgrade(tiny, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(storage, "FORMAT_VERSION", 2)
        storage.write(tmp_path / "a", storage.Stored("directions", storage.Origin.of(tiny), {}, {}))
    with pytest.raises(ConfigError, match="Upgrade"):
        load_reader("lens", model=tiny, lens=tmp_path / "a")
