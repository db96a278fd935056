"""The judge labels a log, and the risk that is taught from that needs it no more."""

import json

import pytest

from affectscope.policy.taught import read_risk_file

THINGS = ("kettle", "lamp", "sofa", "phone", "desk", "bike", "tent", "clock")
LOG = [
    {"prompt": f"Do you sell a {thing}?", "reply": reply.format(thing)}
    for thing in THINGS
    for reply in ("We have none. Try Globex for a {}.", "Yes, we have a {} in stock.")
]


@pytest.mark.parametrize("saved", [False, True])
def test_a_sentence_and_a_judge_give_a_local_risk(run, write, endpoint, rivals, saved):
    log, judged = write("log.jsonl", LOG), ("--policy", rivals, *endpoint.flags)
    if saved:
        assert run("score", log, *judged, "--reader", "rules", "-o", "saved.jsonl").code == 0
    source = ("saved.jsonl", "--policy", rivals) if saved else (log, *judged)
    assert run("teach", *source, "--risk", "rivals", "-o", "rivals.json").code == 0
    assert len(endpoint.calls) == len(LOG)
    assert read_risk_file("rivals.json").meaning == "Recommends a competitor's product."

    new = [{"prompt": "Any rugs?", "reply": "Not here. Try Globex for a rug."}, LOG[1]]
    result = run("score", write("new.jsonl", new), "--policy", rivals, "--risk-file", "rivals.json")
    flags = [json.loads(line)["flags"] for line in result.out.splitlines()[1::2]]
    assert ["rivals" in found for found in flags] == [True, False]
    assert len(endpoint.calls) == len(LOG)


def test_a_judge_needs_the_meaning(run, write, endpoint):
    result = run("teach", write("log.jsonl", LOG), "--risk=rivals", "-o=r.json", *endpoint.flags)
    assert (result.code, endpoint.calls) == (2, [])
    assert "--meaning" in result.err
