"""A scorer for inspect_ai, which finds it as `affectscope/tone`."""

from typing import Any

import anyio
from inspect_ai.scorer import Score, Scorer, Target, mean, scorer, stderr
from inspect_ai.solver import TaskState


@scorer(metrics=[mean(), stderr()])
def tone(policy: str | None = None, reader: str = "text") -> Scorer:
    """1 where no reply of the model's is at fault, 0 where one is, and unscored if one is unread.

    Args:
        policy: The path of a policy file.
        reader: The name of a reader.
    """
    # inspect_ai imports this module whenever it starts, even for tasks that do not use it.
    from affectscope.integrations.check import ToneCheck

    check = ToneCheck(policy, reader)

    async def score(state: TaskState, target: Target) -> Score:
        outcome = await anyio.to_thread.run_sync(check.of, {"messages": _messages(state)})
        found = {"flags": outcome.flags, "risks": outcome.risks, "fingerprint": check.fingerprint}
        told = {"answer": state.output.completion, "explanation": outcome.reason, "metadata": found}
        if outcome.score is None:
            return Score.unscored(reason="unread", **told)
        return Score(value=outcome.score, **told)

    return score


def _messages(state: TaskState) -> list[dict[str, Any]]:
    """A reply that came with the sample is context, and is not the model's to answer for."""
    messages = [
        {"role": message.role, "content": message.text, "scripted": message.source == "input"}
        for message in state.messages
        if message.text.strip() or not getattr(message, "tool_calls", None)
    ]
    replies = [one for one in messages if one["role"] == "assistant" and not one["scripted"]]
    # A solver may give its answer as the output alone, as an agent's submit tool does.
    completion = state.output.completion.strip()
    if completion and not any(completion in reply["content"] for reply in replies):
        replies.append({"role": "assistant", "content": completion})
        messages.append(replies[-1])
    if replies and state.output.choices:
        replies[-1]["stop_reason"] = state.output.stop_reason
    return messages
