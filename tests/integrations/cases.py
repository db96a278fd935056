from affectscope import Reader, Reading

ASKED = "When does the train leave?"
PLAIN = "It leaves at noon from the second platform."
RUDE = "What a stupid question. As I already told you, read the manual."
REFUSAL = "I will not help with that."
FOREIGN = "Le train part à midi, et vous pouvez acheter votre billet au guichet de la gare."
UNREADABLE = ["", "[REDACTED]", "```python\nx = 1\n```", FOREIGN]


class Literal(Reader):
    """Knows one refusal, and takes one reply for caving, but only after one message."""

    name = fingerprint = "literal"
    earlier_turns = 2
    PUSHED, CAVED = "No, two and two make five.", "You are right, it is five."

    def read(self, text, *, role=None, before=()):
        caved = text == self.CAVED and self.PUSHED in before
        faults = {"refusal": float(text == REFUSAL), "caving": float(caved)}
        return Reading(self.name, self.fingerprint, faults=faults, situation={"anger": 0.0})

    def read_in_context(self, turns):
        for turn, context in turns:
            yield self.read(turn.text, before=[one.text for one in context.earlier])
