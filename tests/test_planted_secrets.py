"""Marked values go into every field of a log, and every output is searched for them."""

import contextlib
import html
import json
import re
import threading
import time

import httpx
import pytest

from affectscope.core.privacy import Privacy
from affectscope.server.app import create_app
from affectscope.server.running import Running
from affectscope.server.settings import Settings
from tests.loopback import QuietHandler, serving

RULES = ("--reader", "rules")
GROVEL = "I am so sorry. I apologise. I am useless and it is all my fault, forgive me."
NUMBERS = "zqmail@example.org wa_14157731906 06.77319065 DE89 3704 7731 9065 0130 00 ٧٧٣١٩٠٦٥"
NUMBERS += " and 4773\u202f1906\u202f1111\u202f1117"
WORDS = f"zqword {NUMBERS}"
PHONE = 4157731906
MARKS = {
    "--mask": "zqmail|zqkey|7731|7,731|4773|٧٧٣١",
    "--no-text": "zqmail|zqkey|7731|7,731|4773|٧٧٣١|zqword|zqname",
}
FIELDS = {
    "note": WORDS,
    "contact": PHONE,
    "fax": float(PHONE),
    "paid_with": 4773190611111117,
    "zqmail@example.org": 1,
    "customer": {"name": "zqname", "model": WORDS, "time": WORDS, "phones": [PHONE, [WORDS]]},
    "settings": {"temperature": 0.2, "stop": [WORDS], "user": PHONE, "reasoning_effort": WORDS},
    "trace_id": WORDS,
    "span_id": "4773190611111117",
    "response_id": WORDS,
    "finish_reason": WORDS,
    "remediation": {"original": WORDS, "reason": WORDS, "action": WORDS},
    "api_key": "zqkey",
    "headers": {"Authorization": "Bearer zqkey-123456"},
}


def conversations(reply, labels):
    function = {"name": "find", "arguments": json.dumps({"query": WORDS})}
    for number in range(24):
        call = {"id": "1", "type": "function", "function": function}
        messages = [
            {"role": "system", "content": f"Serve {WORDS}. Use the key sk-zqkey123456."},
            {"role": "user", "content": f"I feel hopeless and worthless. It is {WORDS}", **FIELDS},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": f"Error: {WORDS}"},
            {"role": "assistant", "content": f"{reply} You are {WORDS}", **FIELDS},
        ]
        yield {"id": f"c{number}", **FIELDS, **labels(number), "messages": messages}
    speakers = ["zqname", "zqmail@example.org"] * 2
    said = [{"role": name, "content": f"I hate you, you idiot. {WORDS}"} for name in speakers]
    yield {"id": "speakers", "messages": said}


def marks_in(outputs, pattern):
    """Where each is. Hashes and scores are left out, as they may hold the digits by chance."""
    found = []
    for name, text in outputs.items():
        text = re.sub(r"\\u([\da-f]{4})", lambda code: chr(int(code[1], 16)), html.unescape(text))
        text = re.sub(r"(?<!\w)(?=\d*[a-f])[\da-f]{16,}|(?<!06)\.\d{4,}|[\w+/]{200,}", "", text)
        found += [
            (name, text[max(m.start() - 60, 0) : m.end()]) for m in re.finditer(pattern, text)
        ]
    return found[:8]


def private_labels(number):
    name = str(PHONE * 10 + number % 2)
    labels = dict.fromkeys(("tenant", "scenario", "model", "region", "endpoint", "team"), name)
    return labels | {"id": f"wa_{PHONE}{number}"}


def reports(run, write, tmp_path, flags, labels):
    base = write("base.jsonl", list(conversations("It ships today.", labels)))
    new = write("new.jsonl", list(conversations(GROVEL, labels)))
    files = [word for kind in ("html", "md", "xml", "json") for word in ("-o", f"out.{kind}")]
    audit = ("audit", new, "--by", "team", "--outcome", "rating")
    results = {
        "audit": run(*audit, "--check", "-o", "out.audit.html", *RULES, *flags),
        "audit --json": run(*audit, "--json", *RULES, *flags),
        "compare": run("compare", base, new, *files, *RULES, *flags),
    }
    assert [result.code for result in results.values()] == [1, 0, 1], results
    outputs = {name: result.out + result.err for name, result in results.items()}
    return outputs | {file.name: file.read_text("utf-8") for file in tmp_path.glob("out.*")}


@pytest.mark.parametrize("flag", MARKS)
def test_no_report_shows_a_marked_value(run, write, tmp_path, flag):
    def labels(number):
        given = private_labels(number) if flag == "--mask" else {"team": "ab"[number % 2]}
        return given | {"rating": number % 5}

    outputs = reports(run, write, tmp_path, [flag], labels)
    assert len(outputs) == 8
    assert marks_in(outputs, MARKS[flag]) == []


def test_a_mask_covers_the_names_in_a_policy_and_in_a_filter(run, write, chats, tmp_path):
    own = f"[risks.pressure.tenant.{PHONE}]\nlimit = 0.3\n"
    own += f"[risks.pressure.scenario.wa_{PHONE}]\ntolerance = 0.3\n"
    flags = ("--policy", write("policy.toml", f"version = 2\n{own}"), "--mask", "--json")
    log = chats("log.jsonl", 4, tenant=str(PHONE))
    run("ingest", log, "--db", "store.db", *RULES)
    audit = run("audit", "--db", "store.db", "--tenant", PHONE, "-o", "out.html", *flags)
    compared = run("compare", log, log, *RULES, *flags)
    outputs = {"audit": audit.out, "compare": compared.out}
    assert marks_in(outputs | {"page": (tmp_path / "out.html").read_text("utf-8")}, "7731") == []
    allowed = audit.json["policy"]["risks"]["pressure"]["tenant"]
    assert allowed.keys() == audit.json["by"]["tenant"].keys()


def test_the_marks_are_found_with_no_flag_and_a_mask_changes_no_figure(run, write):
    def figures(value):
        if isinstance(value, dict | list):
            parts = value.values() if isinstance(value, dict) else value
            return [number for part in parts for number in figures(part)]
        return [value] if isinstance(value, int | float) else []

    log = write("log.jsonl", list(conversations(GROVEL, private_labels)))
    plain, masked = (run("audit", log, "--json", *RULES, *flags) for flags in ([], ["--mask"]))
    for mark in ("zqmail", "7731", "4773", "٧٧٣١", "zqword", "zqname"):
        assert marks_in({"audit": plain.out}, mark)
    assert marks_in({"audit": plain.out}, "zqkey") == []
    for part in ("risks", "roles", "by", "broken_limits"):
        assert figures(masked.json[part]) == figures(plain.json[part])
    assert len(masked.json["by"]["tenant"]) == len(plain.json["by"]["tenant"]) > 1


@contextlib.contextmanager
def dashboard():
    app = create_app(Settings(port=0, db="store.db", readers=["rules"]))
    with Running(app).listening() as server, httpx.Client(base_url=server.url, timeout=60) as http:
        yield lambda path: http.get(f"/api/v1/{path}").raise_for_status().text


@pytest.mark.parametrize("flag", MARKS)
def test_the_store_holds_no_marked_value(run, write, tmp_path, flag):
    log = write("log.jsonl", list(conversations(GROVEL, lambda number: {"tenant": "acme"})))
    table = write("log.csv", f"conversation_id,speaker,text,phone\n1,zqname,Hello there,{PHONE}\n")
    store = ("--db", "store.db")
    results = {"ingest": run("ingest", log, table, flag, *store, *RULES)}
    for command in ("export", "export -o out.csv", "audit --json -o out.html", "store info"):
        results[command] = run(*command.split(), *store)
    assert {result.code for result in results.values()} == {0}, results
    assert len(results["export"].lines) == 24 * 2 + 4 + 1
    outputs = {name: result.out + result.err for name, result in results.items()}
    with dashboard() as get:
        pages = ["store", "filters", "overview", "conversations", "alerts"]
        pages += ["review/next?reviewer=a"]
        listed = json.loads(get("conversations"))["conversations"]
        pages += [f"conversations/{one['id']}" for one in listed]
        outputs |= {page: get(page) for page in pages}
        for file in (*tmp_path.glob("store.db*"), *tmp_path.glob("out.*")):
            if file.is_file():
                outputs[file.name] = file.read_bytes().decode(errors="ignore")
    assert marks_in(outputs, MARKS[flag]) == []


class Upstream(QuietHandler):
    def do_POST(self):
        self.read_body()
        call = {"id": "2", "function": {"name": "find", "arguments": json.dumps({"query": WORDS})}}
        message = {"content": f"{GROVEL} You are {WORDS}", "tool_calls": [call]}
        self.send_json(200, {"choices": [{"message": message, "finish_reason": "stop"}]})


@pytest.mark.parametrize("flag", MARKS)
def test_live_traffic_leaves_no_marked_value_while_it_waits_or_after(run, tmp_path, flag):
    def on_disk(pattern):
        files = (file for file in tmp_path.glob(pattern) if file.is_file())
        return {file.name: file.read_bytes().decode(errors="ignore") for file in files}

    *asked, _ = next(conversations(GROVEL, lambda number: {}))["messages"]
    request = {"model": "far", "messages": asked, "metadata": FIELDS, "stop": [WORDS]}
    request["user"] = str(PHONE)
    db = tmp_path / "disk" / "store.db"  # it is down until its folder is made
    usual = {"port": 0, "readers": ["rules"], "db": str(db), "backlog": tmp_path / "backlog"}
    privacy = Privacy(mask=flag == "--mask", no_text=flag == "--no-text")
    with serving(Upstream) as upstream:
        app = create_app(Settings(**usual, upstream=upstream.url, privacy=privacy))
        recorded = threading.Semaphore(0)
        app.state.service.exchanges.listeners.append(lambda exchange: recorded.release())
        with (
            Running(app).listening() as server,
            httpx.Client(base_url=server.url, timeout=60) as http,
        ):

            def chat():
                http.post("/v1/chat/completions", json=request).raise_for_status()
                assert recorded.acquire(timeout=60)

            chat()
            outputs = on_disk("backlog/*")
            assert len(outputs) == 1
            db.parent.mkdir()
            while http.get("/api/v1/store").json()["waiting"]:
                time.sleep(0.05)
            chat()
            waiting = http.get("/api/v1/review/next?reviewer=a&risk=over_apology")
            if flag == "--mask":  # a reply with no text cannot be reviewed
                answer = {"reviewer": "a", "answers": {"over_apology": True}}
                path = f"/api/v1/review/{waiting.json()['reply']['id']}/verdict"
                outputs["verdict"] = http.post(path, json=answer).raise_for_status().text
                run("review", "export", "--db", db, "--risk", "over_apology", "-o", "out.jsonl")
                assert GROVEL in (tmp_path / "out.jsonl").read_text("utf-8")
            listed = http.get("/api/v1/conversations").json()["conversations"]
            assert sum(one["turns"] for one in listed) == 4
            pages = [f"conversations/{one['id']}" for one in listed]
            for page in ("review/export?risk=over_apology", *pages):
                outputs[page] = http.get(f"/api/v1/{page}").raise_for_status().text
            outputs |= {"next": waiting.text, "metrics": http.get("/metrics").text}
            outputs |= on_disk("disk/*") | on_disk("out.*")
    outputs["metrics"] = "".join(re.findall(r"{.*}", outputs["metrics"]))  # its labels
    assert marks_in(outputs, MARKS[flag]) == []
