from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from affectscope.core.metrics import calibration_error, macro_f1

ROWS = """Our test set

Text;Label;Source
I am so happy today!;Joy;chat
I love this so much;joy;Chat
The bus leaves at six.;JOY;mail
The box is on the shelf.;neutral;mail
no label here;;mail
"""


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("abcd")), min_size=1))
def test_macro_f1_agrees_with_scikit_learn(pairs):
    truth, predicted = zip(*pairs, strict=True)
    expected = f1_score(truth, predicted, labels=sorted({*truth}), average="macro")
    assert macro_f1(truth, predicted) == pytest.approx(expected)


def test_calibration_error():
    assert calibration_error([0.75] * 4, [1, 1, 1, 0]) == 0
    assert calibration_error([1, 1, 0.25, 0.25], [1, 0, 1, 0]) == pytest.approx(0.375)


def test_eval_gives_figures_by_class_and_by_column(run, write):
    result = run("classifier", "eval", write("a.csv", ROWS), "--by", "source", "--json")
    (model,) = result.json["models"]
    assert (model["rows"], model["accuracy"], model["classes"]["joy"]["f1"]) == (4, 0.75, 0.8)
    assert model["confusion"]["joy"] == {"joy": 2, "neutral": 1}
    assert {name: group["accuracy"] for name, group in model["by"].items()} == {
        "chat": 1,
        "mail": 0.5,
    }
    assert "line 8: no single label" in result.err


def test_eval_shows_and_draws_the_confusion(run, write):
    out = run("classifier", "eval", write("a.csv", ROWS), "--plot", "c.svg").out
    assert all(
        words in out for words in ("macro-F1", "calibration error", "median ms", "Confusion")
    )
    assert "accuracy 0.750" in Path("c.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        (
            "text,label\nhi,joy\nho,sadnes\n",
            [],
            "line 3: unknown label 'sadnes' (did you mean 'sadness'?)",
        ),
        ("text,stars\nhi,1\n", [], "Name it with --label-column"),
        ("text,label\nhi,joy\n", ["--by", "source"], "no 'source'"),
    ],
)
def test_bad_rows_are_named(run, write, content, flags, cause):
    assert cause in run("classifier", "eval", write("a.csv", content), *flags).error
