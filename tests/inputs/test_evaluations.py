import io
import json

from affectscope.cli.otel import write_evaluations
from affectscope.core.transcript import Conversation, Turn
from affectscope.inputs import Log
from affectscope.inputs.formats.otel import attributes_of
from affectscope.scored import score_turns
from tests.inputs import samples


def written(conversations, reader):
    out = io.StringIO()
    write_evaluations(score_turns(conversations, reader), out)
    return [
        json.loads(line)["resourceLogs"][0]["scopeLogs"][0]["logRecords"]
        for line in out.getvalue().splitlines()
    ]


def test_a_score_is_attached_to_the_span_that_it_judges(write, rules):
    (records,) = written(Log([write("a.jsonl", samples.otel_spans())]), rules)
    name = "gen_ai.evaluation.name"
    valences = [r for r in records if attributes_of(r)[name] == "affectscope.valence"]
    assert [int(record["spanId"], 16) for record in valences] == [2, 3, 4]
    assert valences[0]["timeUnixNano"] == f"{samples.START + 2}000000000"
    assert isinstance(attributes_of(valences[0])["gen_ai.evaluation.score.value"], float)
    assert {record["eventName"] for record in records} == {"gen_ai.evaluation.result"}
    assert "kettle" not in json.dumps(records)


def test_an_unscored_turn_is_an_error_and_a_response_id_will_do(rules):
    turn = Turn("", "assistant", {"response_id": "r1", "trace_id": "t1", "span_id": "s1"})
    ((record,),) = written([Conversation([turn])], rules)
    found = attributes_of(record)
    assert (found["error.type"], found["gen_ai.response.id"]) == ("empty", "r1")
    assert "traceId" not in record
    assert "gen_ai.evaluation.score.value" not in found


def test_records_are_written_in_batches(rules):
    batches = written([Conversation([Turn("Lovely.")] * 100)], rules)
    assert len(batches) > 1
    assert max(map(len, batches)) == 500
