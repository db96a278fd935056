"""Signs that a log was not read as its author meant. A gate does not pass on such a reading."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from affectscope.core.transcript import ASSISTANT, USER, Conversation, standard_role
from affectscope.core.wording import counted
from affectscope.inputs.layout import Layout
from affectscope.inputs.records import Problems

# A conversation or a turn has this in its metadata, so that saved scores keep it.
DOUBT = "doubt"
CUT = "cut"
GUESSED = "guessed"
MIXED = "mixed"

HOW_TO_SETTLE = (
    "`affectscope preview` shows how a log is read. If that is right, add --accept-doubts."
)
_ADVICE = {
    CUT: "was cut short as it was logged, so turns may be missing. Raise the logger's limit, such "
    "as OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT or OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT.",
    GUESSED: "has unrelated model calls in one trace, and no span that records what the person was "
    "shown, so the last call was taken. Name the right one with --span.",
    MIXED: "has replies that begin with reasoning, and no mark of where it ends. Set showThinking "
    "to false in promptfoo's provider.",
}
_SIDES = frozenset("customer client visitor caller guest agent support operator staff".split())
_LOPSIDED = 20  # turns on one side for each on the other
_ROWS_SEARCHED = 200  # for a column that holds the roles
_MOST_SPEAKERS = 1000


@dataclass
class FileCount:
    """What one file gave."""

    format: str = ""
    records: int = 0  # those that held speech
    unanswered: int = 0  # of those, requests with no response
    roles: Counter[str | None] = field(default_factory=Counter)
    marks: set[str] = field(default_factory=set)
    sides_by_column: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    has_calls: bool = False  # each is marked as it is read, since a conversation may span files

    def mark(self, doubt: object) -> None:
        if isinstance(doubt, str) and doubt in _ADVICE:
            self.marks.add(doubt)


class Census:
    """Counts what a log gives, file by file."""

    def __init__(self, layout: Layout | None = None) -> None:
        self.files: defaultdict[str, FileCount] = defaultdict(FileCount)
        self.inner_calls = 0  # in traces, model calls that an agent made for itself
        self._layout = layout or Layout()

    def add(self, conversation: Conversation) -> None:
        count = self.files[conversation.source]
        for turn in conversation.turns:
            if turn.role in count.roles or len(count.roles) < _MOST_SPEAKERS:
                count.roles[turn.role] += 1
            if not count.has_calls:
                count.mark(turn.metadata.get(DOUBT) or conversation.metadata.get(DOUBT))
            if turn.role is None and count.roles[None] <= _ROWS_SEARCHED:
                for column, value in turn.metadata.items():
                    if isinstance(value, str) and len(value) < 20 and _is_side(value):
                        count.sides_by_column[column].add(value.lower())

    def report(self, problems: Problems) -> None:
        """Add whole sentences, each with the file, what looks wrong, and what helps."""
        is_whole = any(c.roles[USER] and c.roles[ASSISTANT] for c in self.files.values())
        doubts = [
            f"{name} {doubt}"
            for name, count in self.files.items()
            for doubt in self._doubts(count, problems.skipped_by_file[name], is_whole)
        ]
        (problems.warnings if self._layout.accept_doubts else problems.doubts).extend(doubts)

    def _doubts(self, count: FileCount, skipped: int, others_are_whole: bool) -> Iterator[str]:
        if skipped > count.records > 0:
            yield (
                f"had {skipped:,} of its {skipped + count.records:,} records skipped. If it was "
                "taken for the wrong format, give --format or --text-column."
            )
        yield from (_ADVICE[mark] for mark in sorted(count.marks))
        if doubt := _lost_roles(count):
            yield doubt
        elif count.unanswered * 2 > count.records:
            yield (
                f"has {counted(count.unanswered, 'request')} with no response. Add the file that "
                "holds the responses, or name them with --reply-column."
            )
        # Among many sessions, one may have been closed before any reply.
        elif not (others_are_whole and count.roles.total() <= 2):
            yield from self._missing_side(count.roles[USER], count.roles[ASSISTANT])

    def _missing_side(self, asked: int, replies: int) -> Iterator[str]:
        found = f"gave {counted(asked, 'turn')} of the user's and {replies:,} of the assistant's."
        if replies * _LOPSIDED < asked:
            yield f"{found} Name the replies with --reply-column, or give --format."
        elif asked * _LOPSIDED < replies and not self._layout.reply:
            yield f"{found} Name the user's messages with --prompt-column, or give --format."


def _is_side(value: str) -> bool:
    return value.lower() in _SIDES or standard_role(value) in (USER, ASSISTANT)


def _lost_roles(count: FileCount) -> str | None:
    """Plain texts have no roles and a play has its own, and neither is a fault."""
    roles = count.roles
    names = [role for role, _ in roles.most_common() if role not in (None, USER, ASSISTANT)]
    columns = [column for column, sides in count.sides_by_column.items() if len(sides) > 1]
    if columns:
        return f"has turns with no role. If '{columns[0]}' says who speaks, give --role-column."
    if roles[None] and (len(roles) > 1 or count.format not in ("", "flat")):
        return f"has {counted(roles[None], 'turn')} with no role. Name it with --role-column."
    if names and (roles[USER] or roles[ASSISTANT] or any(_is_side(str(name)) for name in names)):
        # This goes into reports, so it names no person.
        sides = [f" such as '{name}'" for name in names if _is_side(str(name))]
        return (
            f"has {counted(sum(roles[name] for name in names), 'turn')} by speakers"
            f"{''.join(sides[:1])} who are neither the user nor the assistant. Say which they "
            "are with --role-map NAME=user, NAME=assistant or NAME=tool."
        )
    return None
