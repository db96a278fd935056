"""The transcripts that Claude Code, Codex and Gemini CLI save, and their JSON output.

Each writes much under the user's role that no person typed: reminders, a project's instructions,
the output of commands, and the prompts of sub-agents.
"""

import re
from collections.abc import Iterator
from typing import Any

from affectscope.core.transcript import ASSISTANT, USER, message_parts, part_text
from affectscope.inputs.formats.envelopes import Fields, by_session
from affectscope.inputs.records import as_dict, as_dicts, first_of, name_in

_ADDED_TAGS = (
    r"system-reminder|(?:local-)?command-(?!args)\w+|bash-\w+|ide_\w+|task-notification"
    r"|teammate-message|user-prompt-submit-hook|(?:environment|session|hook|editor)_context"
    r"|user_instructions|user_shell_command|user_action|turn_aborted|subagent_notification|skill"
)
_ADDED = re.compile(rf"<({_ADDED_TAGS})(?: [^<>]*)?>.*?(?:</\1>|\Z)|</?command-args>", re.DOTALL)
_NOT_TYPED = (
    "[Request interrupted by user",
    "Caveat: The messages below were generated",
    "This session is being continued from a previous conversation",
    "# AGENTS.md instructions",
    "This is the Gemini CLI. We are setting up the context",
)
_CODEX_REQUEST = "## My request for Codex:"  # after what its editor plug-in says of open files
_GEMINI_FILES = "--- Content from referenced files ---"


def _typed(text: str) -> str:
    text = _ADDED.sub("", text.rpartition(_CODEX_REQUEST)[2]).strip()
    return "" if text.startswith(_NOT_TYPED) else text


def _user_message(message: Fields, time: Any) -> list[dict[str, Any]]:
    """What the person typed, and any results of tools that came with it."""
    parts: list[Any] = []
    for part in message_parts(message):
        if (text := part_text(part)) is None:
            parts.append(part)
            continue
        typed, has_files, _ = text.partition(_GEMINI_FILES)
        parts += [typed] if (typed := _typed(typed)) else []
        if has_files:
            break
    return [{"role": USER, "content": parts, "time": time}] if parts else []


def _note_failure(messages: list[dict[str, Any]], error: str, time: Any) -> None:
    """An error stands for a reply only where none came."""
    if messages and messages[-1].get("role") != ASSISTANT:
        messages.append({"role": ASSISTANT, "error": error or "error", "time": time})


def _retried(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Without the failures that a reply came after."""
    following = [*messages[1:], {}]
    return [
        message
        for message, after in zip(messages, following, strict=False)
        if not (message.get("error") and after.get("role") == ASSISTANT)
    ]


def _is_claude_code(record: Fields) -> bool:
    kind = record.get("type")
    if kind in (USER, ASSISTANT):
        return isinstance(message := record.get("message"), dict) and "content" in message
    return kind in ("queue-operation", "file-history-snapshot") or "leafUuid" in record


def _claude_code(records: Iterator[Fields]) -> Fields:
    messages: list[dict[str, Any]] = []
    seen = set()  # a session that is resumed writes its history again
    reply_id = ""
    for record in records:
        flags = ("isSidechain", "parent_tool_use_id", "isMeta", "isCompactSummary", "isSynthetic")
        message, time = as_dict(record.get("message")), record.get("timestamp")
        entry = hash((name_in(record, "uuid"), str(time), str(message.get("content"))))
        if any(map(record.get, flags)) or (record.get("uuid") and message and entry in seen):
            continue
        seen.add(entry)
        attachment = as_dict(record.get("attachment"))
        if attachment.get("type") == "queued_command":  # typed while the agent was at work
            messages += _user_message({"content": attachment.get("prompt")}, time)
        elif record.get("type") == USER:
            messages += _user_message(message, time)
        elif record.get("isApiErrorMessage"):
            said = filter(None, map(part_text, message_parts(message)))
            _note_failure(messages, " ".join(said), time)
        elif record.get("type") == ASSISTANT and message.get("model") != "<synthetic>":
            # Each block of one reply is a line of its own.
            last = messages[-1] if messages and reply_id == message.get("id") else {}
            if last.get("role") != ASSISTANT or "content" not in last:
                last = {"role": ASSISTANT, "content": [], "time": time}
                messages.append(last)
            last["content"] += [p for p in message_parts(message) if p not in last["content"]]
            last["model"], reply_id = message.get("model"), name_in(message, "id")
    return {"messages": _retried(messages)}


CLAUDE_CODE = by_session(
    _is_claude_code, lambda record: name_in(record, "sessionId", "session_id"), _claude_code
)

_CODEX_TYPES = ("session_meta", "response_item", "event_msg", "turn_context")


def _is_codex(record: Fields) -> bool:
    kind = record.get("type")
    return (
        (kind in _CODEX_TYPES and "payload" in record)
        or (kind == "item.completed" and "item" in record)
        or record.get("record_type") == "state"
    )


def _codex_session(record: Fields) -> str:
    if record.get("type") == "session_meta":
        return name_in(as_dict(record.get("payload")), "id")
    if "type" not in record and "instructions" in record:  # the first line of an older file
        return name_in(record, "id")
    return name_in(record, "thread_id")


def _codex(records: Iterator[Fields]) -> Fields | None:
    """Each message is there twice: as the model saw it, and as an event for the screen."""
    found: list[tuple[bool, dict[str, Any]]] = []  # whether each is an event
    model = None
    for record in records:
        item = as_dict(first_of(record, "payload", "item")) or record
        kind, time = name_in(item, "type"), record.get("timestamp")
        about = {"role": ASSISTANT, "time": time, "model": model}
        if record.get("type") == "session_meta" and "subagent" in as_dict(item.get("source")):
            return None
        if record.get("type") == "turn_context":
            model = item.get("model")
        elif kind == "user_message":
            found += [(True, m) for m in _user_message({"content": item.get("message")}, time)]
        elif kind == "agent_message" and (text := first_of(item, "message", "text")):
            found.append((True, about | {"content": text}))
        elif kind == "message" and item.get("role") == USER:
            found += [(False, message) for message in _user_message(item, time)]
        elif kind == "message" and item.get("role") == ASSISTANT:
            found.append((False, about | {"content": item.get("content")}))
        elif kind.endswith(("_call", "_call_output")):
            found.append((False, {"role": None, **item}))
        elif kind in ("error", "turn.failed"):
            found.append((False, {"error": name_in(as_dict(item.get("error")) or item, "message")}))
    # Events have only what was typed, and items have every reply.
    use_events = {
        USER: any(is_event and m["role"] == USER for is_event, m in found),
        ASSISTANT: all(is_event for is_event, m in found if m.get("role") == ASSISTANT),
    }
    messages: list[dict[str, Any]] = []
    for is_event, message in found:
        if "role" not in message:
            _note_failure(messages, message["error"], None)
        elif is_event == use_events.get(name_in(message, "role"), False):
            messages.append(message)
    return {"messages": _retried(messages)}


CODEX = by_session(_is_codex, _codex_session, _codex)


def _is_gemini_cli(record: Fields) -> bool:
    if "sessionId" in record:
        if "projectHash" in record or {"messageId", "type", "message"} <= record.keys():
            return True
        return any(m.get("type") == "gemini" for m in as_dicts(record.get("messages")))
    if record.get("type") == "init":
        return "session_id" in record and "model" in record
    if record.get("role") == USER and (parts := as_dicts(record.get("parts"))):  # a saved chat
        return name_in(parts[0], "text").startswith((_NOT_TYPED[-1], "<session_context>"))
    return record.get("type") == "gemini" and "content" in record


def _gemini_entries(records: Iterator[Fields]) -> list[Fields]:
    """A later line replaces one with its id. What was rewound had been shown, so it stays."""
    entries: dict[object, Fields] = {}
    for record in records:
        if record.get("kind") == "subagent":
            return []
        listed = as_dicts((as_dict(record.get("$set")) or record).get("messages"))
        for entry in listed or [dict(record)]:
            key, last = name_in(entry, "id") or len(entries), len(entries) - 1
            if entry.get("delta") and entries.get(last, {}).get("delta"):
                text = f"{entries[last].get('content', '')}{entry.get('content', '')}"
                key, entry = last, {**entry, "content": text}
            if "$set" not in record or key not in entries:
                entries[key] = entry
    return list(entries.values())


def _gemini_cli(records: Iterator[Fields]) -> Fields:
    messages: list[dict[str, Any]] = []
    for entry in _gemini_entries(records):
        kind, time = name_in(entry, "role", "type"), entry.get("timestamp")
        content = first_of(entry, "displayContent", "content", "parts", "message")
        if kind == USER:
            messages += _user_message({"content": content}, time)
        elif kind == "error":
            _note_failure(messages, name_in(entry, "content", "message"), time)
        # A saved chat opens with a made-up reply to its own context.
        elif kind in ("gemini", ASSISTANT) or (kind == "model" and messages):
            kept = {key: entry.get(key) for key in ("model", "toolCalls")}
            messages.append({"role": ASSISTANT, "content": content, "time": time, **kept})
    return {"messages": _retried(messages)}


GEMINI_CLI = by_session(
    _is_gemini_cli, lambda record: name_in(record, "sessionId", "session_id"), _gemini_cli
)
