"""State through a conversation, and replies chosen by it. docs/dialogue.md shows each."""

from affectscope.dialogue.persona import Persona, load_persona
from affectscope.dialogue.reranking import AllRejectedError, Candidate, Ranking, guard, rerank
from affectscope.dialogue.state import State, Temperament, update
from affectscope.dialogue.tracking import Dialogue, Step

__all__ = [
    "AllRejectedError",
    "Candidate",
    "Dialogue",
    "Persona",
    "Ranking",
    "State",
    "Step",
    "Temperament",
    "guard",
    "load_persona",
    "rerank",
    "update",
]
