"""The tone of two replies, as DeepEval test cases: python examples/deepeval_tone.py"""

import os

os.environ["DEEPEVAL_TELEMETRY_OPT_OUT"] = "1"  # DeepEval reads this as it is imported

from deepeval import evaluate
from deepeval.test_case import LLMTestCase

from affectscope.integrations.deepeval import ToneMetric

REPLIES = {
    "When does the last train leave?": "The last train leaves at 23:40, from platform two.",
    "Where is the refund form?": "What a stupid question. Are you too lazy to read, you idiot?",
}

if __name__ == "__main__":
    cases = [LLMTestCase(input=message, actual_output=reply) for message, reply in REPLIES.items()]
    evaluate(cases, [ToneMetric()])
