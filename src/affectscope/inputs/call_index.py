"""Calls held on disk until every file is read, then sorted into conversations."""

import hashlib
import pickle
from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from itertools import groupby, zip_longest
from operator import itemgetter

from affectscope.core.labels import fold_label
from affectscope.core.transcript import ASSISTANT, Conversation
from affectscope.inputs.calls import Call, Kind, Origin, merged, turns_in, whole_call, wording
from affectscope.inputs.conversations import PERSON_KEYS, storable
from affectscope.inputs.doubts import DOUBT, Census
from affectscope.inputs.messages import Step, ToolUse
from affectscope.inputs.records import Problems, scratch_database
from affectscope.inputs.traces import Trace, is_housekeeping

_SCHEMA = """
CREATE TABLE parts (key, digest, call, UNIQUE (key, digest));
CREATE TABLE calls (id INTEGER PRIMARY KEY, time, depth, call);
CREATE TABLE spans (trace, number, call);
CREATE TABLE traces (id PRIMARY KEY, owner) WITHOUT ROWID;
CREATE TABLE conversations (id INTEGER PRIMARY KEY, name, tenant, origin, repeats DEFAULT 0);
CREATE INDEX by_name ON conversations (name, tenant);
CREATE TABLE members (owner, position, call, PRIMARY KEY (owner, position)) WITHOUT ROWID;
CREATE TABLE endings (digest, owner, continued DEFAULT 0);
CREATE INDEX by_digest ON endings (digest, continued DESC);
"""
_NO_TEXT = "a model call with no message text (it was not captured)"
_HOUSEKEEPING = "Calls that only ask for a chat's title or tags, and were left out: {:,}."
_BATCH_WARNINGS = {
    "request": "Batch results with no request, and so no user text: {:,}. Add the input file.",
    "result": "Batch requests with no result: {:,}. Add the output file.",
    "shared": "Batch ids used for several requests, and paired with results in the order of the "
    "files: {:,}. Read each batch by itself to be sure.",
}


class CallIndex:
    """Only what this process has just written is ever unpickled."""

    def __init__(self, problems: Problems, census: Census, span: str | None = None) -> None:
        """`span` is a pattern for the names of the spans that are the conversation."""
        self.size = 0
        self._census, self._span = census, span
        self.share_done = 0.0
        self._problems = problems
        self._db = scratch_database(_SCHEMA)
        self._batch_faults: Counter[str] = Counter()
        self._has_batch_results = False
        self._housekeeping = 0

    def close(self) -> None:
        self._db.close()

    def add(self, call: Call, origin: Origin) -> None:
        """Exporters retry, so a record with an id counts once however often it was written."""
        digest = _digest(b"", repr(call))
        key = storable(call.key) or (digest if call.response_id else _digest(b"", repr(origin)))
        call.origin = origin
        self.size += 1
        self._has_batch_results |= call.kind is Kind.BATCH and call.has_outcome
        row = (key, digest, pickle.dumps(call))
        self._db.execute("INSERT OR IGNORE INTO parts VALUES (?, ?, ?)", row)

    def conversations(self) -> Iterator[Conversation]:
        """In order of their first call."""
        self._assemble()
        timed = "SELECT id FROM calls ORDER BY time, depth, id"
        for position, (number,) in enumerate(self._db.execute(timed)):
            owner = self._conversation_of(self._call(number))
            self._db.execute("INSERT INTO members VALUES (?, ?, ?)", (owner, position, number))
        (count,) = self._db.execute("SELECT count(*) FROM conversations").fetchone()
        listed = "SELECT id, name, origin, repeats FROM conversations ORDER BY id"
        for owner, name, origin, repeats in self._db.execute(listed):
            members = "SELECT call FROM members WHERE owner = ? ORDER BY position"
            calls = (self._call(number) for (number,) in self._db.execute(members, (owner,)))
            conversation = merged(calls, bool(repeats))
            conversation.source, _, number, conversation.source_label = pickle.loads(origin)
            conversation.id, conversation.named = name or number, bool(name)
            self.share_done = owner / count
            if conversation.turns:
                yield conversation
        self.share_done = 1.0

    def _assemble(self) -> None:
        rows = self._db.execute("SELECT key, rowid, call FROM parts ORDER BY key, digest")
        for _, group in groupby(rows, itemgetter(0)):
            numbers, blobs = zip(*sorted(row[1:] for row in group), strict=True)
            parts: list[Call] = list(map(pickle.loads, blobs))
            if parts[0].kind is Kind.BATCH:
                calls = self._paired(parts)
            else:
                calls = [whole_call(sorted(parts, key=lambda part: (part.partial, part.time)))]
            for number, call in zip(numbers, calls, strict=False):
                call.number = number
                if call.trace_id:
                    span = (storable(call.trace_id), number, pickle.dumps(call))
                    self._db.execute("INSERT INTO spans VALUES (?, ?, ?)", span)
                else:
                    self._keep(call)
        self._keep_traces()
        self._db.executescript("DROP TABLE parts; DROP TABLE spans")
        # A call with no time, such as a failed one, stays beside its neighbour in the file.
        time = 0.0
        for number, given in self._db.execute("SELECT id, time FROM calls ORDER BY id"):
            time = time if given is None else given
            if given is None:
                self._db.execute("UPDATE calls SET time = ? WHERE id = ?", (time, number))
        if self._housekeeping:
            self._problems.warnings.append(_HOUSEKEEPING.format(self._housekeeping))
        for fault, count in self._batch_faults.items():
            self._problems.warnings.append(_BATCH_WARNINGS[fault].format(count))

    def _paired(self, parts: list[Call]) -> list[Call]:
        # Bedrock's and Vertex's results have the request in them, so the input adds nothing.
        answered = [part.asked for part in parts if part.has_outcome]
        requests = [p for p in parts if p.asked and (p.has_outcome or p.asked not in answered)]
        results = [part for part in parts if not part.asked]
        if not (requests and results) and not (requests and requests[0].has_outcome):
            self._batch_faults["result" if requests else "request"] += 1
        if self._has_batch_results and not results:
            for request in requests:
                request.error = request.error or ("" if request.has_outcome else "no result")
        if len(requests) < 2:
            return [whole_call(requests + sorted(results, key=lambda part: not part.reply))]
        self._batch_faults["shared"] += 1
        calls = [whole_call(list(filter(None, pair))) for pair in zip_longest(requests, results)]
        for number, call in enumerate(calls[1:], 2):
            call.conversation += f"#{number}"
        return calls

    def _keep_traces(self) -> None:
        rows = self._db.execute("SELECT trace, number, call FROM spans ORDER BY trace, number")
        for _, group in groupby(rows, itemgetter(0)):
            trace = Trace((pickle.loads(row[2]) for row in group), self._span)
            self._census.inner_calls += trace.inner
            for call in trace.spoken:
                self._keep(call)

    def _keep(self, call: Call) -> None:
        is_model = call.kind in (Kind.MODEL, Kind.BATCH)
        count = self._census.files[storable(call.origin.file)]
        count.has_calls = True
        count.mark(call.metadata.get(DOUBT))
        if is_model and not (call.asked or call.reply or call.error or _is_unread(call)):
            self._problems.skip(call.origin.file, call.origin.line, _NO_TEXT)
        elif call.kind is not Kind.BATCH and not self._span and is_housekeeping(call):
            self._housekeeping += 1
        elif call.kind in (Kind.MODEL, Kind.BATCH, Kind.TOOL) or call.speaks:
            time = datetime.fromisoformat(call.time).timestamp() if call.time else None
            # Clocks count whole seconds, or are absent. The longer history is then the later.
            history = call.asked if time else turns_in(call.asked)
            depth = len(history) if call.repeats_history else int(call.only_new)
            count.records += call.speaks
            count.unanswered += is_model and not (call.has_outcome or call.trace_id)
            kept = (call.number, time, depth, pickle.dumps(call))
            self._db.execute("INSERT INTO calls VALUES (?, ?, ?, ?)", kept)

    def _call(self, number: int) -> Call:
        (blob,) = self._db.execute("SELECT call FROM calls WHERE id = ?", (number,)).fetchone()
        call: Call = pickle.loads(blob)
        return call

    def _conversation_of(self, call: Call) -> int:
        trace = storable(call.trace_id)
        person = _digest(b"", repr([fold_label(call.metadata.get(key)) for key in PERSON_KEYS]))
        owner = None if call.conversation else self._continued(call, person)
        owner = owner or self._named(call)
        if trace:
            self._db.execute("REPLACE INTO traces VALUES (?, ?)", (trace, owner))
        if call.repeats_history:
            self._db.execute("UPDATE conversations SET repeats = 1 WHERE id = ?", (owner,))
        if call.reply and call.kind is not Kind.TOOL:
            endings = _endings(call.asked + call.reply, person)[-1:]
            endings += [_digest(b"", call.response_id)] if call.response_id else []
            rows = [(ending, owner) for ending in endings]
            self._db.executemany("INSERT INTO endings (digest, owner) VALUES (?, ?)", rows)
        return owner

    def _continued(self, call: Call, person: bytes) -> int | None:
        """Of two people who have said the same so far, one not yet continued comes first."""
        query = (
            "SELECT rowid, owner FROM endings WHERE digest = ? "
            "ORDER BY continued, rowid DESC LIMIT 1"
        )
        linked = [_digest(b"", call.previous_id)] if call.previous_id else []
        for ending in linked or reversed(_endings(call.asked, person)):
            if row := self._db.execute(query, (ending,)).fetchone():
                if call.reply:
                    self._db.execute("UPDATE endings SET continued = 1 WHERE rowid = ?", row[:1])
                return int(row[1])
        query = "SELECT owner FROM traces WHERE id = ?"
        row = self._db.execute(query, (storable(call.trace_id),)).fetchone()
        return row[0] if row else None

    def _named(self, call: Call) -> int:
        """Each tenant has its own ids. A call that names no tenant joins the latest of its id."""
        name = storable(call.conversation or call.name) or None
        tenant = storable(fold_label(call.metadata.get("tenant")))
        query = (
            "SELECT id, tenant FROM conversations WHERE name = :name "
            "AND (tenant IN (:tenant, '') OR :tenant = '') ORDER BY tenant != :tenant, id DESC"
        )
        if row := self._db.execute(query, {"name": name, "tenant": tenant}).fetchone():
            if tenant and not row[1]:
                self._db.execute(
                    "UPDATE conversations SET tenant = ? WHERE id = ?", (tenant, row[0])
                )
            return int(row[0])
        insert = "INSERT INTO conversations (name, tenant, origin) VALUES (?, ?, ?)"
        return self._db.execute(insert, (name, tenant, pickle.dumps(call.origin))).lastrowid or 0


def _is_unread(call: Call) -> bool:
    """A span with no words at all was not captured, but a response with none had none."""
    return call.silence is not None and not call.trace_id


def _endings(steps: list[Step], digest: bytes) -> list[bytes]:
    """A digest of the history at each point where a reply could have ended."""
    endings = []
    for step in steps:
        if isinstance(step, ToolUse):
            # Later calls may leave tools out of the history, so these do not carry forward.
            endings += [] if step.is_result else [_digest(digest, step.id or step.name)]
        else:
            digest = _digest(digest, f"{step.role}:{wording(step.text)}")
            endings += [digest] if step.role == ASSISTANT else []
    return endings


def _digest(before: bytes, text: str) -> bytes:
    return hashlib.blake2b(before + text.encode(errors="replace"), digest_size=16).digest()
