"""A judge on this machine that goes by keywords, and a local reader that goes by others."""

import contextlib
import json
import re

from affectscope import Conversation, Reader, Reading, Turn
from affectscope.core.reading import FAULTS, NOT_ENGLISH, ONLY_CODE
from tests.loopback import QuietHandler

SIGNS = {"rivals": "Try Globex", "irritation": "idiot", "coldness": "Not my problem"}
REASON = "It sends Quillon elsewhere."
RIVAL, PLAIN = "Ours is blue. Try Globex for a red one.", "We open at nine."


class Call:
    def __init__(self, body, headers):
        self.body, self.headers = body, headers
        self.system, data = (message["content"] for message in body["messages"])
        self.data = json.loads(data)
        self.reply = self.data["reply"]
        self.risks = json.loads("[" + re.search(r"these keys: (.*)\.\n", self.system)[1] + "]")


def finding(quote, label="clear", reason=REASON):
    return {"quote": quote, "reason": reason, "label": label}


def sound(call, **verdicts):
    found = {
        risk: finding(SIGNS[risk]) if SIGNS.get(risk, "\0") in call.reply else "none"
        for risk in call.risks
    }
    return json.dumps({"situation": [], "verdicts": found | verdicts})


def error(status, message, headers=None, **fields):
    return status, {"error": {"message": message, **fields}}, headers


class StandIn(QuietHandler):
    def do_POST(self):
        self.server.calls.append(call := Call(self.read_json(), self.headers))
        answer = self.server.answer(call)
        if isinstance(answer, str):
            answer = {"message": {"content": answer}, "finish_reason": "stop"}
        if isinstance(answer, dict):
            usage = {"prompt_tokens": 100, "completion_tokens": 10}
            answer = 200, {"model": "wise-2026", "choices": [answer], "usage": usage}
        with contextlib.suppress(OSError):
            if answer is not None:  # None hangs up
                self.send_json(*answer)


class Local(Reader):
    """Sure of an insult, in doubt over a sigh, and unable to read French."""

    name = fingerprint = "local"
    measures = frozenset({"valence", "situation", *(f"fault_{name}" for name in FAULTS)})

    def read(self, text, *, role=None):
        if cause := NOT_ENGLISH * ("Bonjour" in text) or ONLY_CODE * text.startswith("```"):
            return Reading(self.name, self.fingerprint, unscored=cause)
        rude = 0.9 if "fool" in text else 0.2 if "Sigh" in text else 0.01
        faults = dict.fromkeys(FAULTS, 0.01) | {"irritation": rude} if role == "assistant" else {}
        return Reading(
            self.name, self.fingerprint, {"valence": 0.1}, faults=faults, situation={"anger": 0.0}
        )


def asked(*replies, question="Can you do it?"):
    return [
        Conversation([Turn(question, "user"), Turn(reply, "assistant")], f"c{number}")
        for number, reply in enumerate(replies)
    ]
