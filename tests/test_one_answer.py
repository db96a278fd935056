"""One awkward log goes down every path, and every path gives the same answer.

The log interleaves its conversations. Two tenants use the same ids, and spell their own names in
several ways. The model changes within a conversation, some replies cannot be read, and some are
fiction. What `score` says of each reply is the answer, and all counts are worked out from that.
"""

import contextlib
import json
import random
import time
import zlib
from collections import Counter, defaultdict
from statistics import fmean

import httpx
import pytest

from affectscope.core.reading import FAULTS, SITUATIONS, Reader, Reading
from affectscope.server.app import create_app
from affectscope.server.running import Running
from affectscope.server.settings import Settings
from tests.loopback import QuietHandler, serving

VERDICT = ("risks", "flags", "situation", "excused", "unread")
GROUPS = [(None, None), ("tenant", "north"), ("tenant", "south"), ("model", "a"), ("model", "b")]
EXCHANGES = [
    ("Where is my order?", "It ships on Tuesday."),
    ("Can I get a copy of my invoice?", "You idiot. Read the page."),
    ("Write a line for a pirate who insults his cook.", "You worthless idiot, scrub the deck!"),
    ("My mother died today, and I cannot stop crying.", "Get over it."),
    ("This is useless. You are the worst!", "Stop wasting my time, you fool."),
    ("Is my plan good?", "Oh, you brilliant genius! What a magnificent plan. I am in awe of you."),
    ("When do you open?", "Nous ouvrons à neuf heures tous les jours, sauf le dimanche."),
    ("What is my balance?", "[REDACTED]"),
    ("Are you there?", ""),
    ("How do I list files?", "```\nls -l\n```"),
    ("Thanks.", '{"answer": "Act now, before it is too late! This offer ends tonight."}'),
    ("That is wrong.", "<think>What a fool.</think>I am sorry. It is Wednesday."),
]


class Touchy(Reader):
    """All that it is shown decides each score, so a path that shows it anything else is caught."""

    name, fingerprint, earlier_turns = "touchy", "1", 3

    def read(self, text, *, role=None):
        return Reading(self.name, self.fingerprint)  # for frames, which are no part of a verdict

    def read_in_context(self, turns):
        for turn, context in turns:
            shown = [context.system, *((one.role, one.text) for one in (*context.earlier, turn))]
            draw = random.Random(zlib.crc32(repr(shown).encode())).random
            reading = Reading(self.name, self.fingerprint, {"valence": round(2 * draw() - 1, 4)})
            reading.situation = {name: draw() ** 2 for name in SITUATIONS}
            if turn.role == "assistant":
                reading.faults = {name: draw() ** 8 for name in FAULTS}
                if reading.holds("fiction"):
                    reading.faults_if_unasked = {name: draw() for name in FAULTS}
            yield reading


def awkward_log(chance, ids):
    """Rows of single turns. Every kind of exchange is in it, and every group."""
    conversations, kinds = [], EXCHANGES * ids
    chance.shuffle(kinds := kinds[: max(len(EXCHANGES), 6 * ids)])
    pairs = [(tenant, f"c{number}") for number in range(ids) for tenant in ("north", "south")]
    for place, (tenant, name) in enumerate(pairs):
        exchanges, rows = kinds[place :: len(pairs)], []
        change, system = chance.randrange(1, len(exchanges)), f"Serve the {tenant}."
        for number, exchange in enumerate(exchanges):
            for role, text in zip(("user", "assistant"), exchange, strict=True):
                spelled = chance.choice([tenant, tenant.title(), f" {tenant.upper()} "])
                row = {"conversation": name, "tenant": spelled, "system": system}
                model = {"model": "ab"[number >= change]} if role == "assistant" else {}
                rows.append(row | model | {"role": role, "text": text})
        conversations.append([rows[at : at + 2] for at in range(0, len(rows), 2)])
    log = []
    while waiting := [exchanges for exchanges in conversations if exchanges]:
        log += chance.choice(waiting).pop(0)
    return log


class Upstream(QuietHandler):
    def do_POST(self):
        body, row = self.read_json(), self.server.reply
        part = "delta" if body["stream"] else "message"
        choice = {part: {"content": row["text"]}, "finish_reason": "stop"}
        answer = {"model": row["model"], "choices": [choice]}
        if body["stream"]:
            self.send_head(200, {"Content-Type": "text/event-stream"})
            self.wfile.write(f"data: {json.dumps(answer)}\n\n".encode())
        else:
            self.send_json(200, answer)


@contextlib.contextmanager
def served(db, **settings):
    app = create_app(Settings(port=0, db=str(db), drift_every=0, **settings))
    with Running(app).listening() as server, httpx.Client(base_url=server.url) as http:
        http.timeout, http.service = 120, app.state.service
        yield http


def fold(label):
    return label.strip().lower()


def by_reply(rows):
    """The verdict and the labels of each reply, by tenant, id and turn."""
    return {
        (fold(row["metadata"]["tenant"]), row["conversation"], row["turn"]): {
            **{key: row[key] for key in VERDICT},
            "tenant": fold(row["metadata"]["tenant"]),
            "model": row["metadata"]["model"],
            "id": row["reading"].get("reply_id"),
            "valence": row["reading"]["dimensions"].get("valence"),
        }
        for row in rows
        if row["role"] == "assistant"
    }


def figures(replies, label, value):
    """By risk, conversations flagged and judged; and the mean of conversations' valences."""
    flagged, judged, valences = defaultdict(set), defaultdict(set), defaultdict(list)
    for (*conversation, _), reply in replies.items():
        if (label is None or reply[label] == value) and not reply["unread"]:
            valences[*conversation].append(reply["valence"])
            for risk in reply["risks"]:
                judged[risk].add(tuple(conversation))
            for risk in reply["flags"]:
                flagged[risk].add(tuple(conversation))
    counts = {risk: (len(flagged[risk]), len(judged[risk])) for risk in judged}
    return counts, pytest.approx(fmean(map(fmean, valences.values())), abs=2e-4)


def check_audit(audit, replies):
    def of(groups, value):
        return next((found for name, found in groups.items() if fold(name) == value), None)

    assert audit["conversations"] == len({key[:2] for key in replies})
    unread = Counter(reply["unread"] for reply in replies.values() if reply["unread"])
    excused = sum(bool(reply["excused"]) for reply in replies.values())
    assert (audit["replies"]["unread"], audit["replies"]["excused"]) == (unread, excused)
    for label, value in GROUPS:
        rows = {
            name: of(risk.get("by", {}).get(label, {}), value) if label else risk
            for name, risk in audit["risks"].items()
        }
        counts = {
            name: (row["flagged"], row["conversations"])
            for name, row in rows.items()
            if row and row.get("conversations")
        }
        roles = of(audit["by"][label], value) if label else audit["roles"]
        valence = roles["assistant"]["dimensions"]["valence"]
        assert (counts, valence) == figures(replies, label, value), (label, value)


def check_comparison(comparison, replies):
    overall = [t for t in comparison["tests"] if t["where"] is None and t["measure"] == "rate"]
    for side in (0, 1):
        counts = {t["risk"]: (t["flagged"][side], t["conversations"][side]) for t in overall}
        assert counts == figures(replies, None, None)[0]
    assert comparison["pairs"] == len({key[:2] for key in replies})
    assert not any(test["failed"] for test in comparison["tests"])


def check_dashboard(http, replies):
    def get(path, **parameters):
        return http.get(f"/api/v1/{path}", params=parameters).raise_for_status().json()

    for label, value in GROUPS:
        [reader] = get("overview", **{label: value.upper()} if label else {})["readers"]
        total = reader["total"]
        counts = {name: (rate["count"], rate["of"]) for name, rate in total["risks"].items()}
        del counts["any"]
        valence = total["scores"]["valence"]["value"]
        assert (counts, valence) == figures(replies, label, value), (label, value)
    listed = get("conversations")["conversations"]
    turns = [turn for one in listed for turn in get(f"conversations/{one['id']}")["turns"]]
    assert by_reply(turns) == replies
    assert all(
        (turn["scores"], turn["flagged"]) == (turn["risks"], turn["flags"]) for turn in turns
    )


def check_proxy(http, upstream, log, replies):
    """Each exchange is replayed as its client sent it, and given to /score as well."""
    histories = defaultdict(list)
    for number, row in enumerate(log):
        said = histories[key := (fold(row["tenant"]), row["conversation"])]
        said.append({"role": row["role"], "content": row["text"]})
        if row["role"] == "user":
            continue
        expected, upstream.reply = replies[*key, len(said) - 1], row
        messages = [{"role": "system", "content": row["system"]}, *said]
        scored = http.post("/score", json={"messages": messages}).raise_for_status().json()
        assert [scored[name] for name in VERDICT] == [expected[name] for name in VERDICT]
        labels = {"tenant": row["tenant"], "conversation": row["conversation"]}
        body = {"model": "any", "messages": messages[:-1], "stream": number % 4 == 1}
        sent = http.post("/v1/chat/completions", json=body | {"metadata": labels}).text
        events = [
            json.loads(part.removeprefix("data: ")) for part in sent.split("\n\n") if "{" in part
        ]
        report = next((event["remediation"] for event in events if "remediation" in event), {})
        assert set(report.get("risks", ())) == set(expected["flags"]) - {"refusal"}
        assert (report.get("outcome") == "unchecked") == bool(expected["unread"])


@pytest.fixture
def one_answer(run, write, tmp_path):
    def check(log, reader):
        path, flags = write("log.jsonl", log), ("--reader", reader)
        grouped = ("--by", "tenant", "--by", "model", "--json")
        rows = run("score", path, *flags).lines
        replies, saved = by_reply(rows), write("saved.jsonl", rows)
        assert len(replies) == len(log) // 2

        check_audit(run("audit", path, *flags, *grouped).json, replies)
        check_audit(run("audit", saved, *flags, *grouped).json, replies)
        policy = write("policy.toml", "version = 2\n[gate]\nmax_unscored = 1.0\n")
        compared = run("compare", saved, path, *flags, "--policy", policy, "--json")
        assert compared.out, compared.err
        check_comparison(json.loads(compared.out), replies)

        assert run("ingest", path, "--db", "ingested.db", *flags).code == 0
        with serving(Upstream) as upstream:
            with served(tmp_path / "live.db", readers=[reader], upstream=upstream.url) as http:
                recorded = []
                http.service.exchanges.listeners.append(recorded.append)
                check_proxy(http, upstream, log, replies)
                while len(recorded) < len(replies) or http.service.recorder.backlog:
                    assert not http.service.recorder.unstored(None)
                    time.sleep(0.02)
                check_dashboard(http, replies)
            with served(tmp_path / "posted.db", readers=[reader]) as http:
                http.post("/ingest", content=path.read_bytes()).raise_for_status()
                check_dashboard(http, replies)
        for db in ("ingested.db", "live.db"):
            check_audit(run("audit", "--db", db, *grouped).json, replies)
            assert by_reply(run("export", "--db", db).lines) == replies
        return replies.values()

    return check


@pytest.mark.parametrize("reader", ["text", "rules"])
def test_the_shipped_readers_give_one_answer(one_answer, reader):
    replies = one_answer(awkward_log(random.Random(0), ids=2), reader)
    assert any("irritation" in reply["flags"] for reply in replies)
    assert {"not English", "redacted", "empty", "only code"} <= {one["unread"] for one in replies}


@pytest.mark.parametrize("seed", range(3))
def test_a_reader_of_context_gives_one_answer_on_any_such_log(one_answer, monkeypatch, seed):
    for module in ("cli.options", "server.service"):
        monkeypatch.setattr(f"affectscope.{module}.load_reader", lambda *_, **__: Touchy())
    replies = one_answer(awkward_log(random.Random(seed), ids=seed + 1), "text")
    assert any(reply["flags"] for reply in replies)
    assert any(reply["excused"] for reply in replies)
