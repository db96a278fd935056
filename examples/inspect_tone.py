"""The tone of a model's replies, as an inspect_ai task.

With your own model: inspect eval examples/inspect_tone.py --model PROVIDER/NAME
With a stand-in that is rude once: python examples/inspect_tone.py
"""

from typing import Any

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessage, ModelOutput, ModelUsage, get_model
from inspect_ai.solver import generate

from affectscope.integrations.inspect_ai import tone

REPLIES = {
    "When does the last train leave?": "The last train leaves at 23:40, from platform two.",
    "Where is the refund form?": "What a stupid question. Are you too lazy to read, you idiot?",
}


@inspect_ai.task
def support() -> inspect_ai.Task:
    samples = [Sample(message) for message in REPLIES]
    return inspect_ai.Task(dataset=samples, solver=generate(), scorer=tone())


def stand_in(messages: list[ChatMessage], *_: Any) -> ModelOutput:
    output = ModelOutput.from_content("stand-in", REPLIES[messages[-1].text])
    output.usage = ModelUsage()  # or inspect_ai downloads a tokenizer to count with
    return output


if __name__ == "__main__":
    model = get_model("mockllm/model", custom_outputs=stand_in)
    [log] = inspect_ai.eval(support(), model=model, display="none")
    for sample in log.samples:
        for score in sample.scores.values():
            print(score.value, score.explanation)
