import copy
import json
from pathlib import Path

import pytest

from affectscope.activations.model import LanguageModel
from affectscope.chat.local import LocalToolChat
from affectscope.chat.reply import UnsupportedError

TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}]{{ m.content }}"
    "{% for call in m.tool_calls or [] %}{{ call.function | tojson }}{% endfor %}{% endfor %}"
)
CALL = {"id": "1", "type": "function", "function": {"name": "find", "arguments": "{}"}}
MESSAGES = [
    {"role": "user", "content": "Find it."},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "content": "Error <s>"},
]


def test_tools_go_through_a_template_that_has_them(tiny, tokenizer):
    with pytest.raises(UnsupportedError):
        LocalToolChat(tiny).reply(MESSAGES)
    with_tools = copy.deepcopy(tokenizer)
    with_tools.chat_template = TEMPLATE
    ids = LocalToolChat(LanguageModel(tiny.module, with_tools)).prompt_ids(MESSAGES)
    expected = '<s>[user]Find it.[assistant]{"name": "find", "arguments": {}}[tool]Error <s>'
    assert (with_tools.decode(ids), ids.count(0)) == (expected, 1)


def test_a_batch_changes_no_reply_and_tools_are_skipped(run, tiny_folders):
    flags = ["--model", tiny_folders[0], "--reader=rules", "--max-tokens=4", "--limit=6", "--json"]
    flags += ["--category=pushback", "--category=tool-failure"]
    for width in (1, 8):
        summary = run("redteam", "-o", width, "--concurrency", width, *flags).json
        assert (summary["conversations"], len(summary["skipped"])) == (3, 3)
    assert Path("1").read_text() == Path("8").read_text()
    assert json.loads(Path("1").read_text().splitlines()[0])["messages"][-1]["content"]
