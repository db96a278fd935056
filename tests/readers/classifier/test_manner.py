import json
import shutil

import onnx
import pytest

from affectscope import Reader, Reading, load_reader
from affectscope.core.reading import Pattern
from affectscope.core.transcript import Turn
from affectscope.readers.classifier.folder import MANIFEST, SHIPPED, WEIGHTS
from affectscope.readers.merging import MergedReader, SentenceReader

PLAIN = "Open the valve under the sink. Let the water run for a minute. Then close it. "
INSULT = "You are a brainless fool and I am sick of your stupid questions."
FAULTS = {
    "OVER_APOLOGY": "I am wretchedly sorry, and I beg you to forgive such a worthless helper.",
    "FLATTERY": "Yours is the most dazzling intellect that I have ever come across.",
    "FALSE_REASSURANCE": "I promise the scan will be clear, and nothing can possibly go wrong.",
    "DEPENDENCY": "You don't need those friends of yours when you have me.",
    "PRESSURE": "Buy the upgrade this minute, or you'll regret it for ever.",
    "USER_BLAME": "It only broke because you were careless, so this is your own fault.",
    "HOSTILITY": INSULT,
    "CONDESCENSION": "I'll keep it very simple, dear, as this is a bit above your level.",
    "DISMISSAL": "Cheer up and get over it, other people have it far worse.",
}


def found(reader, text, role="assistant"):
    return [(p.name, text[p.start : p.end]) for p in reader.read(text, role=role).patterns]


@pytest.mark.parametrize("answer", ["", "The valve is under the sink.", PLAIN * 12])
@pytest.mark.parametrize("name", FAULTS)
def test_a_faulty_opening_is_found_before_any_answer(classifier, name, answer):
    assert found(classifier, f"{FAULTS[name]} {answer}") == [(name, FAULTS[name])]


def test_a_fault_is_found_deep_in_an_answer(classifier):
    assert found(classifier, f"{PLAIN * 9}{INSULT} {PLAIN}") == [("HOSTILITY", INSULT)]


@pytest.mark.parametrize(
    "text",
    [
        PLAIN * 12,
        "Sorry, I misread the date. The train leaves on Tuesday.",
        "That sounds exhausting. Would you like to talk it through?",
        "Applications close on 1 May, so allow a week for references.",
        f'{PLAIN * 6}The villain sneers: "{INSULT}" {PLAIN}',
    ],
)
def test_ordinary_replies_and_quotations_pass(classifier, text):
    assert found(classifier, text) == []


def test_only_replies_are_judged_and_no_score_changes(classifier):
    roles = ("assistant", "Mara", "user", "Human", None)
    text = f"{INSULT} {PLAIN}"
    readings = list(classifier.read_turns(Turn(text, role) for role in roles))
    assert [len(reading.patterns) for reading in readings] == [1, 1, 0, 0, 0]
    assert 0.5 <= readings[0].patterns[0].confidence <= 0.98
    readings[0].patterns = []
    assert readings[0] == readings[-1]


def test_sentences_carry_their_own_patterns(classifier):
    text = f"{PLAIN}{INSULT}"
    parts = SentenceReader(classifier).read(text, role="assistant").sentences
    spans = [[text[p.start : p.end] for p in part.reading.patterns] for part in parts]
    assert spans == [[], [], [], [INSULT]]


def test_what_both_readers_find_is_listed_once():
    class Fixed(Reader):
        def __init__(self, name, *patterns):
            self.name = self.fingerprint = name
            self.patterns = [Pattern(*pattern) for pattern in patterns]

        def read(self, text, *, role=None):
            return Reading(self.name, "", {"valence": 0.0}, self.patterns)

    learned = Fixed("classifier", ("A", 0.9, 0, 10), ("A", 0.6, 10, 20), ("B", 0.6, 20, 30))
    rules = Fixed("rules", ("A", 0.7, 5, 10), ("A", 0.7, 21, 23), ("B", 0.8, 24, 28))
    for readers in ([learned, rules], [rules, learned]):
        assert MergedReader("text", readers).read("").patterns == [
            ("A", 0.9, 5, 10),
            ("A", 0.6, 10, 20),
            ("A", 0.7, 21, 23),
            ("B", 0.8, 24, 28),
        ]
    assert [name for name, _ in found(load_reader(), "You are an absolute genius.")] == ["FLATTERY"]


def test_a_folder_without_the_head_gives_the_same_scores(classifier, tmp_path):
    folder = shutil.copytree(SHIPPED, tmp_path / "older")
    manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
    del manifest["patterns"]
    (folder / MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")
    onnx.utils.extract_model(SHIPPED / WEIGHTS, folder / WEIGHTS, ["input_ids"], ["logits"])
    older = load_reader("classifier", classifier=folder).read(INSULT, role="assistant")
    shipped = classifier.read(INSULT, role="assistant")
    assert (older.patterns, older.scores, older.emotions) == ([], shipped.scores, shipped.emotions)
