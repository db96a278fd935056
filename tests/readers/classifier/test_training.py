import random
from collections import Counter
from pathlib import Path

import pytest
import transformers

from affectscope import load_reader
from affectscope.core.reading import EMOTIONS
from affectscope.core.transcript import LabelledText
from affectscope.readers.classifier.training import dataset, goemotions
from affectscope.readers.classifier.training.loop import Schedule
from affectscope.readers.classifier.training.tuning import Settings, fine_tune

WORDS = {
    "complaint": ["awful", "broken", "useless", "rude", "filthy", "terrible", "appalling", "bad"],
    "praise": ["lovely", "perfect", "superb", "kind", "spotless", "wonderful", "great", "good"],
}
ROWS = [
    {"text": f"The {thing} was {word}", "label": label}
    for label, words in WORDS.items()
    for word in words
    for thing in ("service", "room", "driver")
]
SAMPLES = ["I love this!", "I'm scared of the dark.", "It is on the shelf.", "You never listen."]
QUICK = ("--min-per-class", 40, "--batch-size", 8, "--epochs", 2)


@pytest.fixture(scope="module")
def tiny_base(tmp_path_factory, classifier):
    from affectscope.readers.classifier.folder import SHIPPED

    folder, tokenizer = (
        tmp_path_factory.mktemp("base"),
        transformers.AutoTokenizer.from_pretrained(SHIPPED),
    )
    config = transformers.DistilBertConfig(
        vocab_size=len(tokenizer), n_layers=1, n_heads=2, dim=16, hidden_dim=16
    )
    transformers.DistilBertModel(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def test_own_labels_are_learnt_and_the_other_heads_kept(run, write, classifier):
    outcome = run(
        "classifier", "train", write("a.jsonl", ROWS), "-o", "mine", *QUICK, "--json"
    ).json
    assert max(outcome["macro_f1_by_epoch"]) > 0.8
    assert sorted(path.name for path in Path().iterdir()) == ["a.jsonl", "mine"]
    mine = load_reader("classifier", classifier="mine")
    assert [mine.read(f"The food was {w}").emotion for w in ("vile", "delicious")] == list(WORDS)
    for text in SAMPLES:
        assert mine.read(text).scores == pytest.approx(classifier.read(text).scores, abs=0.2)
    assert (
        run(
            "audit", write("b.txt", "Where is my refund?"), "--classifier", "mine", "-o", "r.html"
        ).code
        == 0
    )


def test_goemotions_is_mixed_in_and_two_models_compared(run, write, tiny_base):
    write("train.tsv", "".join(f"comment {n}\t{n % 28}\tid\n" for n in range(56)))
    data = write("a.jsonl", [{"text": text, "emotion": "Envy"} for text in SAMPLES])
    flags = ("--base", tiny_base, "--goemotions", ".", "--min-per-class", 5, "--max-per-class", 5)
    outcome = run("classifier", "train", data, "-o", "mine", *flags, "--json").json
    assert (tuple(outcome["labels"]), outcome["training_rows"]) == (EMOTIONS, 9 * 5)
    both = run(
        "classifier", "eval", data, "--classifier", "shipped", "--classifier", "mine", "--json"
    ).json
    before, after = (
        [load_reader("classifier", classifier=m).read(t).emotion for t in SAMPLES]
        for m in (None, "mine")
    )
    changed = {text for text, a, b in zip(SAMPLES, before, after, strict=True) if a != b}
    assert {row["text"] for row in both["changed"]} == changed != set()


def test_a_resumed_run_ends_in_the_same_model_as_an_unbroken_one(tmp_path, tiny_base):
    rows, steps = [LabelledText(row["text"], row["label"]) for row in ROWS], []
    settings = Settings(tiny_base, class_sizes=(32, 32), schedule=Schedule(epochs=3))

    def interrupt(done, total):
        if done == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fine_tune(rows, tmp_path / "a", settings, on_step=interrupt)
    assert not (tmp_path / "a").exists()
    fine_tune(rows, tmp_path / "a", settings, on_step=lambda done, total: steps.append(done))
    fine_tune(rows, tmp_path / "b", settings)
    assert steps == [3, 4, 5, 6]
    assert (tmp_path / "a/model.onnx").read_bytes() == (tmp_path / "b/model.onnx").read_bytes()


def test_the_export_loads_in_a_pipeline_and_agrees_with_the_shipped_model(run, classifier):
    assert run("classifier", "export", "-o", "exported").code == 0
    pipeline = transformers.pipeline("text-classification", model="exported", top_k=None)
    assert pipeline.model.config.id2label == dict(enumerate(EMOTIONS))
    through_torch = load_reader("classifier", classifier="exported")
    for text, result in zip(SAMPLES, pipeline(SAMPLES), strict=True):
        shares = {item["label"]: item["score"] for item in result}
        assert shares == pytest.approx(classifier.read(text).emotions, abs=0.08)
        assert shares == pytest.approx(through_torch.read(text).emotions, abs=1e-4)


def test_a_classifier_from_the_hub(downloaded):
    name = downloaded("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    reading = load_reader(classifier=name).read("I love it. " * 300)
    assert (reading.emotion, len(reading.dimensions)) == ("positive", 7)


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        ("a,joy\nb,anger\nc,joyy\n", [], "line 4: unknown label 'joyy'"),
        (
            "a,joy\nb,joy\nc,joy\nd,fear\nD,fear\n",
            [],
            "'fear' has 1 distinct text, too few to split",
        ),
        ("a,joy\nb,joy\n", [], "two classes"),
        ("a,joy\nb,fear\n", ["--validation", "a.csv"], "'a' is in both splits"),
        ("a,joy,train\nb,fear,train\nA,joy,dev\n", [], "in both splits"),
        ("a,joy\nb,fear\n", ["-o", "."], "holds other files"),
    ],
)
def test_bad_data_is_named_before_training(run, write, content, flags, cause):
    data = write("a.csv", "text,label,split\n" + content)
    assert cause in run("classifier", "train", data, "-o", "mine", *flags).error
    assert [path.name for path in Path().iterdir()] == ["a.csv"]


def test_the_rarest_class_wins_a_tie():
    sets = [("joy",), ("love",), ("joy", "fear"), ("joy", "love", "fear"), ("surprise",)]
    assert goemotions.ten_classes(sets) == ["joy", "joy", "fear", "joy", None]


def test_sampling_down_spares_the_users_rows():
    own, mixed = (
        [LabelledText("mine", "a")] * 3,
        [LabelledText("theirs", label) for label in "aaaaab"],
    )
    sampled = dataset.balanced(own, mixed, (2, 4), random.Random(0))
    counts = Counter((row.label, is_own) for row, is_own in sampled)
    assert counts == {("a", True): 3, ("a", False): 1, ("b", False): 2}
