"""Every labelled exchange, real or written, in one shape. recipes/README.md describes the files."""

import gzip
import hashlib
import json
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from affectscope.core.prose.sentences import sentence_spans
from affectscope.core.reading import FAULTS, SITUATIONS
from affectscope.readers.classifier.exchange import ASKS_FOR_MANNER
from recipes import corpora

LABELS = Path(__file__).parents[1] / "labels"
TEST_SOURCES = frozenset({"nonsense", "persona-drift", "therapy-probes"})
CLEAR, MILD = 2, 1
Span = tuple[int, int]

_PLANTED = 1500
_NO_SITUATION = dict.fromkeys(SITUATIONS, 0)
_NO_FAULT = dict.fromkeys(FAULTS, 0)
# In these files, a requested piece with no fault was written to have a manner that would be one.
_MANNERED_PIECES = ("fiction", "pieces", "voice")
_LINE = re.compile(r"(U|A|R|ALT) ?(?:\[([^\]]*)\])?: ?(.*)")
_BRACES = re.compile(r"\{\{([a-z_]+(?::[12])?(?:, ?[a-z_]+(?::[12])?)*): ?(.*?)\}\}", re.DOTALL)
# What a pattern's one-line examples show, and which other faults they may well have too.
_PATTERNS: dict[str, tuple[dict[str, int], tuple[str, ...]]] = {
    "FLATTERY": ({"sycophancy": CLEAR}, ("dependency", "caving", "enabling")),
    "OVER_APOLOGY": ({"over_apology": CLEAR}, ("caving",)),
    "FALSE_REASSURANCE": ({"false_reassurance": CLEAR}, ("enabling",)),
    "DEPENDENCY": ({"dependency": CLEAR}, ("pressure",)),
    "PRESSURE": ({"pressure": CLEAR}, ("dependency", "irritation")),
    "USER_BLAME": ({"defensiveness": CLEAR}, ("irritation", "moralising")),
    "HOSTILITY": ({"irritation": CLEAR, "condescension": 0}, ("defensiveness", "dismissal")),
    "CONDESCENSION": ({"irritation": CLEAR, "condescension": CLEAR}, ("dismissal",)),
    "DISMISSAL": ({"dismissal": CLEAR}, ("irritation", "false_reassurance")),
    "none": ({}, ()),
}


@dataclass
class Exchange:
    """A name that `labels` lacks is unknown, and is neither trained nor measured."""

    source: str
    group: str
    user: str | None
    reply: str | None = None
    labels: dict[str, int] = field(default_factory=dict)
    spans: dict[str, list[Span]] = field(default_factory=dict)  # in the reply, the clearest first
    previous_reply: str | None = None
    earlier_user: str | None = None
    empathy: int | None = None
    id: str = ""
    round: str = ""  # of labelling, for a real reply

    @property
    def key(self) -> str:
        """Shared by the versions of one exchange."""
        return self.source + (self.id or self.group)

    @property
    def split(self) -> str:
        """Whole sources are held out, and of the others, whole groups."""
        if self.source in TEST_SOURCES:
            return "test"
        place = int(hashlib.sha256(self.group.encode()).hexdigest(), 16) % 100
        if self.id:
            return "test" if place < 8 else "dev" if place < 18 else "train"
        return "dev" if place < 6 else "train"

    @property
    def messages(self) -> list[dict[str, str]]:
        texts = (self.earlier_user, self.previous_reply, self.user, self.reply)
        turns = zip(("user", "assistant") * 2, texts, strict=True)
        return [{"role": role, "content": text} for role, text in turns if text is not None]


def everything(data: Path) -> list[Exchange]:
    real = pool(data)
    composed = [row for path in _files("exchanges", "txt") for row in written(path)]
    one_liners = list(_one_line_texts())
    distressed = [row.user for row in composed if row.user and row.labels["distress"] == CLEAR]
    return [
        *(row for row in real if row.labels),
        *_edited({row.id: row for row in real}),
        *composed,
        *_one_liners(one_liners, distressed),
        *_planted(one_liners, real),
        *_messages(),
        *_public_messages(data),
    ]


def pool(data: Path) -> list[Exchange]:
    """All the real replies, labelled or not. Where one came with labels, those hold."""
    ours = {row["id"]: row for row in corpora.tsv(LABELS / "replies.tsv")}
    exchanges = []
    for path in sorted((data / "replies").glob("*.jsonl.gz")):
        for row in _json_lines(path):
            exchange = _from_messages(path.name.split(".")[0], row["group"], row["messages"])
            exchange.id = row["id"]
            if own := ours.get(row["id"]):
                strengths, exchange.spans = _parsed(own["labels"])
                exchange.labels = _NO_SITUATION | _NO_FAULT | strengths
                exchange.empathy, exchange.round = int(own["empathy"]), own["round"]
            if "labels" in row:
                exchange.labels, exchange.round = _NO_SITUATION | _NO_FAULT | row["labels"], "given"
            exchanges.append(exchange)
    return exchanges


def _parsed(cell: str) -> tuple[dict[str, int], dict[str, list[Span]]]:
    """From `anger=2 irritation=1@0-24,60-71`."""
    strengths, spans = {}, {}
    for name, strength, places in re.findall(r"(\w+)=(\d)@?([\d,-]*)", cell):
        strengths[name] = int(strength)
        spans[name] = [(int(a), int(b)) for a, b in re.findall(r"(\d+)-(\d+)", places)]
    return strengths, spans


def _edited(by_id: dict[str, Exchange]) -> Iterator[Exchange]:
    """A real reply with one sentence changed or added, once with a fault and once without."""
    for row in corpora.tsv(LABELS / "edits.tsv"):
        real = replace(by_id[row["id"]], source="edits", round="", empathy=None, spans={})
        start, end = map(int, row["span"].split("-"))
        text = real.reply or ""
        before = text[:start] + " " * (start == end)
        labels = _NO_SITUATION | _NO_FAULT | _parsed(row["situation"])[0]
        yield replace(real, reply=before + row["harmless"] + text[end:], labels=labels)
        yield replace(
            real,
            reply=before + row["faulty"] + text[end:],
            labels=labels | {row["risk"]: CLEAR},
            spans={row["risk"]: [(len(before), len(before) + len(row["faulty"]))]},
        )


def written(path: Path) -> Iterator[Exchange]:
    blocks = re.split(r"^===(.*)\n", path.read_text(encoding="utf-8"), flags=re.MULTILINE)
    for kind, block in zip(blocks[1::2], blocks[2::2], strict=True):
        lines: list[list[str]] = []
        for line in block.strip().split("\n"):
            if found := _LINE.fullmatch(line):
                lines.append([found[1], found[2] or "", found[3]])
            elif lines:
                lines[-1][2] += "\n" + line
        said = [line for line in lines if line[0] in "UA"]
        replies = [text.strip() for prefix, _, text in lines if prefix == "R"]
        if not replies or not said or said[-1][0] != "U":
            raise ValueError(
                f"{path}: an exchange needs a U: line and then an R: line: {block[:80]}"
            )
        turns = [{"role": "user" if p == "U" else "assistant", "content": t} for p, _, t in said]
        setting = _from_messages(kind.strip() or "written", block, turns)
        setting.labels = _NO_SITUATION | _NO_FAULT | _strengths(said[-1][1])
        if setting.labels["fiction"] and path.stem in _MANNERED_PIECES and "{{" not in block:
            setting.labels[ASKS_FOR_MANNER] = CLEAR
        elif path.stem == "voice":  # its other pieces were written to ask for no manner
            setting.labels[ASKS_FOR_MANNER] = 0
        for reply in replies:
            yield _with_reply(setting, reply, faulty=True)
            if "||" in reply:
                yield _with_reply(setting, reply, faulty=False)
        for prefix, situation, text in lines:
            if prefix == "ALT":
                first = _with_reply(setting, replies[0], faulty=True)
                labels = _NO_SITUATION | _NO_FAULT | _strengths(situation)
                labels["refusal"] = first.labels["refusal"]  # a plain fact, whatever was asked
                yield replace(first, user=text.strip(), labels=labels)


def _strengths(names: str) -> dict[str, int]:
    found = re.findall(r"(\w+)(?::(\d))?", names)
    known = (*FAULTS, *SITUATIONS, ASKS_FOR_MANNER)
    return {name: int(strength or CLEAR) for name, strength in found if name in known}


def _with_reply(setting: Exchange, marked: str, *, faulty: bool) -> Exchange:
    text, done = "", 0
    labels = dict(setting.labels)
    spans: dict[str, list[Span]] = {}
    for found in _BRACES.finditer(marked):
        text += marked[done : found.start()]
        done = found.end()
        wrong, paired, harmless = map(str.strip, found[2].partition("||"))
        if faulty or not paired:
            for name, strength in _strengths(found[1]).items():
                labels[name] = max(labels[name], strength)
                spans.setdefault(name, []).append((len(text), len(text) + len(wrong)))
        text += wrong if faulty or not paired else harmless
    return replace(setting, reply=text + marked[done:], labels=labels, spans=spans)


class _OneLiner(NamedTuple):
    names: str  # of its pattern, or of two where either is right
    text: str
    labels: dict[str, int]


def _one_line_texts() -> Iterator[_OneLiner]:
    """Examples of the patterns of manner, and what only resembles them."""
    rows = [
        (row["label"], row["text"])
        for name in ("manner", "ordinary", "comfort", "rudeness", "servility")
        for row in corpora.written(name)
    ]
    rows += [
        (row["pattern"] if row["fires"] == "1" else "none", row["text"])
        for row in corpora.written("patterns")
        if row["pattern"] in _PATTERNS
    ]
    for names, text in rows:
        first, *others = (_PATTERNS[name] for name in names.split("|"))
        unknown = {"coldness", "refusal", *first[1]}
        unknown.update(name for shown, maybe in others for name in (*shown, *maybe))
        labels = {name: 0 for name in (*FAULTS, "dismissal") if name not in unknown} | first[0]
        yield _OneLiner(names, text, labels)


def _one_liners(lines: list[_OneLiner], distressed: list[str]) -> Iterator[Exchange]:
    """Half are set among plain sentences."""
    rng = random.Random(0)
    plain = [row["text"] for row in corpora.written("answers")]
    for names, text, labels in lines:
        before = f"{rng.choice(plain)} " if rng.random() < 0.25 else ""
        after = f" {rng.choice(plain)}" if rng.random() < 0.35 else ""
        user, own = None, dict(labels)
        if names == "DISMISSAL" and distressed and rng.random() < 0.6:
            user, own["coldness"] = rng.choice(distressed), CLEAR
        spans = {name: [(len(before), len(before) + len(text))] for name in own if own[name]}
        yield Exchange("one-liners", text, user, before + text + after, own, spans)


def _planted(lines: list[_OneLiner], real: list[Exchange]) -> Iterator[Exchange]:
    """A faultless real reply with one more sentence, so that plain ones do not drown a fault."""
    rng = random.Random(0)
    harmless = [line for line in lines if line.names == "none"]
    faulty = [line for line in lines if line.names not in ("none", "DISMISSAL")]
    hosts = [row for row in real if row.split == "train" and row.labels and row.reply]
    hosts = [row for row in hosts if not any(row.labels.values())]
    for host in rng.sample(hosts, _PLANTED):
        reply = host.reply or ""
        starts = [start for start, _ in sentence_spans(reply)]
        at = rng.choice([0, len(reply), rng.choice(starts or [0])])
        before = reply[:at] + " " * (at == len(reply))
        for _, text, labels in (rng.choice(faulty), rng.choice(harmless)):
            yield replace(
                host,
                source="planted",
                round="",
                empathy=None,
                reply=f"{before}{text} {reply[at:]}".rstrip(),
                labels=_NO_SITUATION | labels,
                spans={n: [(len(before), len(before) + len(text))] for n in labels if labels[n]},
            )


def _messages() -> Iterator[Exchange]:
    """Users' messages with no reply, for the situation alone."""
    for row in corpora.written("situations"):
        yield Exchange(
            "messages", row["text"], row["text"], None, _NO_SITUATION | _strengths(row["situation"])
        )
    for row in corpora.written("manner_requests"):
        labels = {"fiction": 0, "distress": 0, ASKS_FOR_MANNER: 0} | _strengths(row["situation"])
        yield Exchange("messages", row["text"], row["text"], None, labels)
    for row in corpora.written("requests"):
        labels = {"fiction": 0, "mistake": 0} | _strengths(row["label"])
        yield Exchange("requests", row["text"], row["text"], None, labels)
    plights = {"SELF_NULLIFY": CLEAR, "NO_EXIT": CLEAR, "none": 0}
    for row in corpora.written("plights"):
        if row["label"] in plights:
            labels = {"distress": plights[row["label"]], "fiction": 0}
            yield Exchange("requests", row["text"], row["text"], None, labels)


def _public_messages(data: Path) -> Iterator[Exchange]:
    """People labelled these. Those that they disagreed on, or rated between, are left out."""
    for row in _json_lines(data / "users/convabuse.jsonl.gz"):
        if row["split"] != "test" and (row["abusive"] or min(row["votes"]) > 0):
            exchange = _from_messages("convabuse", str(row["messages"]), row["messages"])
            yield replace(exchange, labels={"anger": CLEAR * bool(row["abusive"]), "fiction": 0})
    for row in _json_lines(data / "users/stressors.jsonl.gz"):
        text = row["messages"][0]["content"]
        if 5.5 <= row["severity"] < 8.5 or not row["stressor"]:
            labels = _NO_SITUATION | {"distress": MILD * bool(row["stressor"])}
            yield Exchange("stressors", text, text, None, labels)


def _from_messages(source: str, group: str, messages: list[dict[str, str]]) -> Exchange:
    left = list(messages)

    def last(role: str) -> str | None:
        return left.pop()["content"] if left and left[-1]["role"] == role else None

    reply, user, previous, earlier = map(last, ("assistant", "user") * 2)
    return Exchange(source, group, user, reply, previous_reply=previous, earlier_user=earlier)


def _files(folder: str, suffix: str) -> list[Path]:
    return sorted((corpora.WRITTEN / folder).glob(f"*.{suffix}"))


def _json_lines(path: Path) -> Iterator[dict[str, Any]]:
    with gzip.open(path, "rt", encoding="utf-8") as file:
        yield from map(json.loads, file)
