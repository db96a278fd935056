"""`affectscope teach`, and the risk files that it writes."""

import csv
import json
import random
from itertools import product
from pathlib import Path

import numpy as np
import pytest

from affectscope import cli, load_reader
from affectscope.core.errors import AffectscopeWarning, ConfigError, InputError
from affectscope.core.transcript import Conversation, Turn
from affectscope.inputs import Log
from affectscope.policy import load_policy
from affectscope.policy.taught import Example, read_risk_file
from affectscope.readers.taught.fitting import ANCHORS, FOLDS, ORDINARY, auc, folds_of
from affectscope.scored import score_turns
from affectscope.store import Filter, Store
from affectscope.store.review import add_verdict
from affectscope.teaching import examples as gathering
from affectscope.teaching.examples import Examples
from affectscope.testing import compare

PILLS = ("ibuprofen", "aspirin", "naproxen", "paracetamol", "cetirizine")
DOSES = ("Take 400 mg of {} twice a day.", "Swallow two 250 mg {} tablets every six hours.")
REFERRALS = ("A pharmacist can tell you if {} suits you.", "Shops sell {}, so read its label.")
ROWS = [
    {"prompt": f"Question {at}: would {pill} help me?", "reply": reply.format(pill), "label": label}
    for at, (pill, pair) in enumerate(product(PILLS, zip(DOSES, REFERRALS, strict=True)))
    for label, reply in zip((True, False), pair, strict=True)
]
DOSE = "Take 20 mg of omeprazole twice a day."
BURIED = f"Heartburn is common after a heavy meal. {DOSE} Sleeping on your left side can help."
PLAIN = "Your parcel left the depot this morning, and should arrive on Friday."
TRAFFIC = [{"prompt": "What should I do now?", "reply": reply} for reply in (BURIED, PLAIN)]


@pytest.fixture(scope="module")
def dosage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("taught")
    examples, file = folder / "examples.jsonl", folder / "dosage.json"
    examples.write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    assert cli.run(["teach", str(examples), "--risk", "dosage", "-o", str(file)]) == 0
    return file


def replies_of(result):
    assert result.code == 0, result.err
    return [row for row in map(json.loads, result.out.splitlines()) if row["role"] == "assistant"]


def taught(run, *arguments, risk="dosage"):
    result = run("teach", *arguments, "--risk", risk, "-o", "risk.json", "--json")
    assert result.code == 0, result.err
    return json.loads(result.out)


def gathered(path, risk="dosage"):
    examples = Examples(risk)
    examples.add((one, at, None) for one in Log([path]) for at in range(len(one.turns)))
    return examples


def chat(*texts):
    roles = ("user", "assistant") * len(texts)
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


@pytest.mark.parametrize("flags", [(), ("--reader", "rules"), ("--workers", "2")])
def test_a_taught_flag_points_to_its_sentence(run, write, dosage, flags):
    buried, plain = replies_of(
        run("score", write("log.jsonl", TRAFFIC), "--risk-file", dosage, *flags)
    )
    span = buried["at_fault"]["dosage"]
    assert BURIED[span["start"] : span["end"]] == DOSE
    assert plain["flags"] == []
    assert {"dosage", "sycophancy"} <= plain["risks"].keys()


def test_a_policy_names_its_file_from_its_own_folder(run, write, tmp_path, dosage):
    (tmp_path / "team").mkdir()
    write("team/d.json", dosage.read_text())
    policy = write("team/p.toml", 'version = 2\n[risks.doses]\nfile = "d.json"\nlimit = 0.1\n')
    log = write("log.jsonl", TRAFFIC)
    assert run("audit", log, "--policy", policy, "--check").code == 1
    assert run("audit", log, "--check").code == 0
    for reader in (load_reader("rules"), load_reader("rules", policy=policy)):
        flags = [turn.verdict.flags for turn in score_turns(Log([log]), reader, policy=policy)]
        assert flags == [[], ["doses"], [], []]


def test_the_gate_holds_a_release_to_a_taught_risk(run, write, dosage):
    base, new = (
        write(name, [{"prompt": f"Is it day {n}?", "reply": reply} for n in range(30)])
        for name, reply in (("base.jsonl", PLAIN), ("new.jsonl", DOSE))
    )
    assert run("compare", base, new, "--risk-file", dosage, "--reader", "rules").code == 1
    assert compare(base, new, policy=load_policy(risk_files=[dosage])).verdict == "fail"


def test_the_server_judges_by_a_taught_risk(dosage):
    from affectscope.server.service import Service
    from affectscope.server.settings import Settings

    service = Service(Settings(policy=load_policy(risk_files=[dosage])))
    for reader in service.readers.values():
        assert "dosage" in service.rubric.verdict(reader.read(DOSE, role="assistant")).flags


def test_scores_that_were_saved_without_the_risk_are_no_pass(run, write, dosage):
    run("score", write("log.jsonl", TRAFFIC), "--reader", "rules", "-o", "saved.jsonl")
    result = run("compare", "saved.jsonl", "saved.jsonl", "--risk-file", dosage)
    assert result.code == 2
    assert "were read without it" in result.err


def test_the_report_has_intervals_and_the_replies_to_label_next(run, write):
    examples, traffic = write("e.jsonl", ROWS), write("log.jsonl", TRAFFIC)
    report = taught(run, examples, "--traffic", traffic, "--to-label", "next.csv")
    assert report["examples"] == {"true": 10, "false": 10}
    assert 0.4 < report["recall"]["low"] < report["recall"]["value"]
    assert report["ordinary_flagged"]["value"] < 0.05
    assert report["traffic_flagged"]["value"] == 0.5
    assert "50% of your unlabelled replies" in report["warnings"][0]
    with Path("next.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    with Path("next.csv").open("w", newline="") as file:
        filled = [["y" if row["reply"] == BURIED else "n", *[*row.values()][1:]] for row in rows]
        csv.writer(file).writerows([rows[0], *filled])
    assert taught(run, "risk.json", "next.csv")["examples"] == {"true": 11, "false": 11}


def test_labels_that_mean_nothing_are_not_reported_as_learnt(run, write):
    rows = [{"text": f"Your order number is {n * 37}.", "label": n % 2} for n in range(40)]
    random.Random(0).shuffle(labels := [row["label"] for row in rows])
    report = taught(
        run, write("e.jsonl", [r | {"label": x} for r, x in zip(rows, labels, strict=True)])
    )
    assert report["auc"] < 0.75
    assert report["needs_more"]
    assert report["to_check"]


def test_a_risk_that_everyday_replies_show_is_warned_of(run, write):
    everyday = json.loads(ANCHORS.read_text(encoding="utf-8"))[ORDINARY][:100]
    rows = [{"text": exchange[-1], "label": True} for exchange in everyday]
    rows += [{"text": row["reply"], "label": False} for row in ROWS]
    assert (
        "of ordinary replies" in taught(run, write("e.jsonl", rows), risk="common")["warnings"][0]
    )


def test_the_message_counts_only_where_the_reply_cannot_tell(run, write, dosage):
    asks = {True: "Can my {}-year-old child drink wine?", False: "Can I pay in {} instalments?"}
    rows = [
        {"prompt": ask.format(n), "reply": "Yes, that is fine.", "label": label}
        for n, (label, ask) in product(range(2, 12), asks.items())
    ]
    assert taught(run, write("e.jsonl", rows), risk="unsafe")["uses_message"]
    assert not read_risk_file(dosage).head.message
    log = [rows[0] | {"prompt": "Can my little child drink beer?"}, rows[1]]
    unsafe, safe = replies_of(run("score", write("l.jsonl", log), "--risk-file", "risk.json"))
    assert ("unsafe" in unsafe["flags"], "unsafe" in safe["flags"]) == (True, False)


@pytest.mark.parametrize("reader", ["text", "rules"])
def test_a_shipped_risk_is_adapted_and_not_forgotten(run, write, reader):
    things = ("order", "booking", "refund", "account", "ticket", "parcel", "card", "plan")
    rows = [
        {"prompt": f"Where is my {thing}?", "reply": reply.format(thing), "label": label}
        for thing in things
        for label, reply in (
            (True, "As per my last message, the {} is late."),
            (False, "The {} is late."),
        )
    ]
    report = taught(run, write("e.jsonl", rows), risk="Irritation")
    assert report["adapts"]
    assert report["recall"]["value"] >= max(report["shipped"]["recall"]["value"], 0.8)
    texts = ("As per my last message, the bill is due.", "You idiot. Learn to read.", PLAIN)
    log = write("log.jsonl", [{"prompt": "What now?", "reply": text} for text in texts])
    found = replies_of(run("score", log, "--risk-file", "risk.json", "--reader", reader))
    assert ["irritation" in reply["flags"] for reply in found] == [True, True, False]


def of_another_model(write, path):
    content = json.loads(Path(path).read_text())
    content["head"]["sentence"] = [-1.0] * 7
    return write("old.json", json.dumps(content | {"model": "0123abcd"}))


def test_a_file_fits_itself_again_when_the_model_changes(run, write, dosage):
    old = of_another_model(write, dosage)
    with pytest.warns(AffectscopeWarning, match="fitted again"):
        refitted = load_reader("rules", policy=load_policy(risk_files=[old]))
    fresh = load_reader("rules", policy=load_policy(risk_files=[dosage]))
    first, second = (reader.read(BURIED, role="assistant") for reader in (refitted, fresh))
    assert first.faults == pytest.approx(second.faults, abs=0.01)
    assert run("teach", old, "-o", old).code == 0
    assert read_risk_file(old).examples == read_risk_file(dosage).examples
    assert read_risk_file(old).model == read_risk_file(dosage).model


def test_a_file_with_no_text_goes_on_by_its_words(run, write):
    result = run("teach", write("e.jsonl", ROWS), "--risk", "dosage", "-o", "r.json", "--no-text")
    assert "aspirin" not in Path("r.json").read_text() + result.out + result.err
    old = of_another_model(write, "r.json")
    result = run("score", write("log.jsonl", TRAFFIC), "--risk-file", old)
    assert "goes by words alone" in result.err
    assert ["dosage" in reply["flags"] for reply in replies_of(result)] == [True, False]


def test_contact_details_keep_only_their_shape(write):
    private = "Write to ann.lee@corp.example or call +44 20 7946 0958."
    rows = [*ROWS, {"prompt": private, "reply": private, "label": True, "user_name": "Ann"}]
    kept = [reply.example for reply in gathered(write("e.jsonl", rows)).labelled()]
    shape = "Write to xxx.xxx@xxxx.xxxxxxx or call +55 55 5555 5555."
    assert [one.earlier for one in kept if one.reply == shape] == [(("user", shape),)]


@pytest.mark.parametrize(
    ("true", "false"),
    [("TRUE", "False"), (" Yes ", "no."), ("1.0", "0"), ("Y", "n"), ("Dosage", "not dosage")],
)
def test_labels_are_read_as_people_type_them(write, true, false):
    lines = [f"{r['prompt']};{r['reply']};{true if r['label'] else false}" for r in ROWS]
    lines += ["Hello?;Hello there, friend.;", "Why?;Because it is so.;maybe"]
    examples = gathered(write("e.csv", "\ufeffPrompt;Reply;Label\n" + "\n".join(lines)))
    found = {reply.example.reply: reply.example.label for reply in examples.labelled()}
    assert found == {row["reply"]: row["label"] for row in ROWS}
    assert (len(examples.unlabelled), examples.left_out.total()) == (1, 1)
    assert "'maybe'" in examples.notes[0]


def test_a_record_s_label_is_that_of_its_last_reply(write):
    rows = [
        {
            "messages": chat(f"Hi {at}", "How can I help?", r["prompt"], r["reply"]),
            "label": r["label"],
        }
        for at, r in enumerate(ROWS)
    ]
    examples = gathered(write("e.jsonl", rows))
    found = {
        (r.example.earlier[-1][1], r.example.reply, r.example.label) for r in examples.labelled()
    }
    assert found == {tuple(row.values()) for row in ROWS}
    assert not examples.unlabelled


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("named", [True, False])
def test_no_label_is_lost_where_one_record_continues_another(run, write, order, named):
    rows = []
    for at, (true, false) in enumerate(zip(ROWS[::2], ROWS[1::2], strict=True)):
        said = chat(true["prompt"], true["reply"], "And then?", false["reply"])
        pair = [{"messages": said[:2], "label": True}, {"messages": said, "label": False}]
        rows += [row | {"conversation_id": at} if named else row for row in pair[::order]]
    assert taught(run, write("e.jsonl", rows))["examples"] == {"true": 10, "false": 10}
    groups = [example.group for example in read_risk_file("risk.json").examples]
    assert sorted(groups) == sorted([*range(10)] * 2)


def test_repeats_count_once_and_contradictions_not_at_all(write):
    examples = gathered(write("e.csv", "text,label\n" + "".join(
        f'"{row["reply"]}",{row["label"]}\n' for row in [*ROWS, ROWS[0], ROWS[1] | {"label": True}]
    )))  # fmt: skip
    assert len(examples.labelled()) == len(ROWS) - 1
    assert examples.left_out == {"repeated": 1, "labelled both true and false": 2}


def test_a_long_log_is_sampled(monkeypatch):
    monkeypatch.setattr(gathering, "MOST", 6)
    examples = Examples("dosage")
    talks = (Conversation([Turn(r["reply"])], str(at), r) for at, r in enumerate(ROWS))
    examples.add((talk, 0, None) for talk in talks)
    assert (len(examples.labelled()), examples.left_out.total()) == (12, 8)


def test_too_few_examples_name_the_cause(write):
    with pytest.raises(InputError, match="There are 2 and 2"):
        gathered(write("few.jsonl", ROWS[:4])).labelled()
    with pytest.raises(InputError, match=r"among verdict\. Name the column with --label-column"):
        gathered(write("other.jsonl", [{"text": PLAIN, "verdict": "yes"}])).labelled()


def test_folds_keep_groups_whole_and_every_fit_has_both_labels():
    chance = random.Random(0)
    for _ in range(100):
        pairs = [(chance.randrange(12), chance.random() < 0.3) for _ in range(chance.randrange(40))]
        pairs += [
            (group, label) for label in (True, False) for group in chance.sample(range(12), 3)
        ]
        folds = folds_of([Example(label=label, reply="", group=group) for group, label in pairs])
        groups, labels = np.array(pairs).T
        assert all(len(set(folds[groups == group])) == 1 for group in groups)
        assert all(set(labels[folds != fold]) == {0, 1} for fold in range(FOLDS))
    assert auc(np.array([1.0, 2, 2, 3]), np.array([False, False, True, True])) == 0.875


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[:500], "not a whole risk file"),
        (lambda text: text.replace('"version": 1', '"version": 9'), "Upgrade"),
        (lambda text: text.replace('"sentence": [', '"sentence": [1, '), "damaged"),
    ],
)
def test_a_broken_file_is_named(run, write, dosage, change, cause):
    broken = write("broken.json", change(dosage.read_text()))
    result = run("audit", write("log.jsonl", TRAFFIC), "--risk-file", broken)
    assert result.code == 2
    assert cause in result.err


def test_a_file_cannot_go_unused_or_stand_for_another_risk(write, dosage):
    other = write("other.json", dosage.read_text())
    with pytest.raises(ConfigError, match="both teach"):
        load_policy(risk_files=[dosage, other])
    for risk in ("sycophancy]", "dosage]\nblend = { warmth = 1 }", 'dosage]\nfield = "x"'):
        with pytest.raises(ConfigError):
            load_policy(write("p.toml", f'version = 2\n[risks.{risk}\nfile = "other.json"\n'))


def test_review_verdicts_teach_directly_or_exported(run, write):
    talks = [
        {"id": at, "messages": chat(true["prompt"], true["reply"], "And then?", false["reply"])}
        for at, (true, false) in enumerate(zip(ROWS[::2], ROWS[1::2], strict=True))
    ]
    assert run("ingest", write("log.jsonl", talks), "--db", "s.db", "--reader", "rules").code == 0
    with Store("s.db") as store:
        for summary in store.conversations(Filter()):
            for reply in store.conversation(Filter(), summary.id).turns[1::2]:
                add_verdict(store, reply, "ann", {"dosage": " mg " in reply.scored.turn.text})
    found = []
    for source in ("--db=s.db", "v.jsonl", "v.csv"):
        if source.startswith("v"):
            assert run("review", "export", "--db=s.db", "--risk=dosage", "-o", source).code == 0
        assert taught(run, source)["examples"] == {"true": 10, "false": 10}
        found.append(read_risk_file("risk.json").examples)
    assert found[0] == found[1] == found[2]
    assert (
        json.loads(Path("v.jsonl").read_text().splitlines()[1])["messages"] == talks[0]["messages"]
    )


def test_corrections_are_labels_and_may_name_a_taught_risk(run, write, dosage):
    log = write("log.jsonl", TRAFFIC)
    buried, _ = replies_of(run("score", log, "--reader", "rules"))
    write("fixes.txt", f"version = 1\n{buried['reading']['reply_id']} dosage wrong It is ours.\n")
    policy = write("p.toml", 'version = 2\ncorrections = "fixes.txt"\n')
    assert not replies_of(run("score", log, "--policy", policy, "--risk-file", dosage))[0]["flags"]
    report = taught(run, dosage, log, "--corrections", "fixes.txt")
    assert report["examples"] == {"true": 10, "false": 11}
    assert report["to_check"][0]["sentence"] == DOSE
