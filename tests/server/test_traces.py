"""/v1/traces, fed by OpenTelemetry's own SDK and exporter."""

import contextlib
import gzip
import json
import random
import time
from types import SimpleNamespace

import httpx
import pytest
from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from affectscope.core.privacy import Privacy
from affectscope.server import traces
from affectscope.server.app import create_app
from affectscope.server.running import Running
from affectscope.server.settings import Limits, Settings
from affectscope.store import Filter, Store

SAID = ["I am so sad, write to ann@example.com please.", "That is hard, and I am sorry to hear it."]
LATER = [*SAID, "When do you open on Sundays?", "We open at ten on Sundays."]
JSON, PROTOBUF = ({"Content-Type": f"application/{kind}"} for kind in ("json", "x-protobuf"))


def model_call(*texts):
    messages = [
        {"role": ("user", "assistant")[at % 2], "parts": [{"type": "text", "content": text}]}
        for at, text in enumerate(texts)
    ]
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "far",
        "gen_ai.input.messages": json.dumps(messages[:-1]),
        "gen_ai.output.messages": json.dumps(messages[-1:]),
    }


def agent_run(texts, **labels):
    """The spans of a reply, a check of that reply, and the root, in the order that they end."""
    provider, ended = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(ended))
    span = provider.get_tracer("shop").start_as_current_span
    root = {"openinference.span.kind": "AGENT", "input.value": texts[-2], "output.value": texts[-1]}
    with span("agent", attributes=root | labels):
        with span(
            "chat", attributes=model_call(*texts) | {"http.request.header.authorization": "k9Zq"}
        ):
            pass
        with span("chat", attributes=model_call("Was that all right?", "It looks fine to me.")):
            pass
    return list(ended.get_finished_spans())


def as_json(trace_id, span_id, attributes):
    pairs = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    span = {"traceId": trace_id, "spanId": span_id, "name": "chat", "attributes": pairs}
    span |= {"startTimeUnixNano": 1_790_000_000 * 10**9, "fromTheFuture": 1}
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}


@pytest.fixture
def served(tmp_path, keys, monkeypatch):
    """The clock of the traces stands still, but for `settle`."""
    clock, db = SimpleNamespace(now=time.time()), str(tmp_path / "store.db")
    monkeypatch.setattr(traces, "time", SimpleNamespace(time=lambda: clock.now))

    @contextlib.contextmanager
    def start(**settings):
        app = create_app(
            Settings(port=0, keys=keys.file, db=db, readers=["rules"], drift_every=0, **settings)
        )
        service = app.state.service
        with Running(app).listening() as server:
            url, headers = f"{server.url}/v1/traces", {"Authorization": f"Bearer {keys.tenant}"}

            def export(spans, key=keys.tenant):
                exporter = OTLPSpanExporter(
                    url,
                    headers={"Authorization": f"Bearer {key}"},
                    compression=Compression.Gzip,
                    timeout=60,
                )
                assert exporter.export(spans) is SpanExportResult.SUCCESS
                exporter.shutdown()

            def post(content, more):
                return httpx.post(url, content=content, headers=headers | more, timeout=60)

            def settle(seconds=traces.AFTER_ROOT, tenant="acme"):
                clock.now += seconds
                deadline, due = time.monotonic() + 60, "SELECT count(*) FROM traces WHERE due <= ?"
                while True:
                    with service.traces._using() as waiting:
                        (left,) = waiting.execute(due, (clock.now,)).fetchone()
                    if not (left or service.recorder.backlog):
                        break
                    assert time.monotonic() < deadline
                    time.sleep(0.02)
                with Store(db) as store:
                    return list(store.turns(Filter(tenant)))

            yield SimpleNamespace(export=export, post=post, settle=settle, service=service)

    return start


def texts(turns):
    return [turn.turn.text for turn in turns]


def test_a_trace_is_stored_once_however_its_spans_come(served):
    draw = random.Random(4)
    with served() as server:
        for number in range(3):
            spans = agent_run(SAID, tenant="someone else") * 2
            draw.shuffle(spans)
            for span in spans:
                server.export([span])
            assert texts(server.settle()) == SAID * (number + 1)
        for pause in (0, traces.KEPT * 2):
            server.settle(pause)
            server.export(spans)
            assert texts(turns := server.settle()) == SAID * 3
        assert turns[-1].metadata["model"] == "far"
        assert server.settle(tenant="someone else") == []


def test_a_trace_waits_for_its_root_and_a_late_span_adds_no_copy(served):
    reply, check, root = agent_run(SAID)
    with served() as server:
        server.export([check])
        assert server.settle() == []
        server.export([root])
        assert texts(server.settle()) == SAID
        server.export([reply])
        assert texts(server.settle()) == SAID
        server.export(agent_run(LATER)[:1])
        assert texts(server.settle(traces.WITHOUT_ROOT)) == LATER


@pytest.mark.parametrize("order", [(SAID, LATER), (LATER, SAID)])
def test_a_sessions_traces_are_one_conversation(served, keys, order):
    with served() as server:
        for said in order:
            server.export(agent_run(said, tenant="Acme", **{"session.id": "s1"}), keys.operator)
            turns = server.settle()
    assert (texts(turns), {turn.conversation.id for turn in turns}) == (LATER, {"s1"})


@pytest.mark.parametrize("privacy", [Privacy(), Privacy(mask=True), Privacy(no_text=True)])
def test_a_restart_loses_nothing_and_the_disk_obeys_the_flags(served, tmp_path, privacy):
    reply, *rest = agent_run(SAID)
    with served(privacy=privacy) as server:
        server.export([reply])
        server.export(agent_run(LATER[2:]))
        on_disk = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert (b"ann@example.com" in on_disk, b"k9Zq" in on_disk) == (privacy == Privacy(), False)
    with served(privacy=privacy) as server:
        server.export(rest)
        turns = server.settle(traces.WITHOUT_ROOT)
    assert sorted(texts(turns)) == sorted(map(privacy.text, LATER))
    assert not any(turn.reading.unscored for turn in turns)


def test_json_is_taken_and_each_answer_is_in_the_requests_encoding(served):
    good, zipped = as_json("AB" * 16, "cd" * 8, model_call(*SAID)), {"Content-Encoding": "gzip"}
    with served(limits=Limits(traces=5000)) as server:
        assert server.post(gzip.compress(json.dumps(good).encode()), JSON | zipped).json() == {}
        assert texts(server.settle()) == SAID
        empty = server.post(b"", PROTOBUF)
        assert (empty.status_code, empty.content, empty.headers["content-type"]) == (
            200,
            b"",
            *PROTOBUF.values(),
        )
        partial = server.post(json.dumps(as_json("q83v", "", {})), JSON).json()
        assert partial["partialSuccess"]["rejectedSpans"] == "1"
        for content, headers, status in (
            (b"{", JSON, 400),
            (b"[]", JSON, 400),
            (b'{"resourceSpans": 1}', JSON, 400),
            (b"\xff\xff", PROTOBUF, 400),
            (b"plain", PROTOBUF | zipped, 400),
            (gzip.compress(b" " * 5001), JSON | zipped, 413),
            (b" " * 5001, PROTOBUF, 413),
            (b"{}", {"Content-Type": "text/plain"}, 415),
            (b"", PROTOBUF | {"Authorization": "Bearer wrong"}, 401),
        ):
            answer = server.post(content, headers)
            is_protobuf = headers["Content-Type"].endswith("protobuf")
            error = Status.FromString(answer.content) if is_protobuf else Status(**answer.json())
            assert (answer.status_code, bool(error.code and error.message)) == (status, True)


def test_an_exporter_is_told_to_retry_what_cannot_be_kept(served, monkeypatch):
    monkeypatch.setattr(traces, "_MOST_BYTES", 0)
    with served() as server:
        answer = server.post(json.dumps(as_json("ab" * 16, "cd" * 8, model_call(*SAID))), JSON)
    assert (answer.status_code, answer.headers["Retry-After"]) == (503, "5")


def test_calls_with_no_captured_text_are_counted(served, caplog):
    with served() as server:
        server.post(
            json.dumps(as_json("ab" * 16, "cd" * 8, {"gen_ai.operation.name": "chat"})), JSON
        )
        assert server.settle() == []
    counted = server.service.metrics.registry.get_sample_value
    assert counted("affectscope_traces_total", {"outcome": "skipped"}) == 1
    assert "not captured" in caplog.text


def test_a_draft_is_not_lost_to_a_server_that_shares_the_folder(served):
    private = {"privacy": Privacy(no_text=True), "limits": Limits(backlog=0)}
    with served(**private) as other:
        other.export(agent_run(SAID))
        with served(**private) as server:
            server.export(agent_run(LATER[2:]))
        assert len(other.settle()) == 4
