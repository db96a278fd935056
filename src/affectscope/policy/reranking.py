"""The regions that a reply may not take its listener into."""

from typing import Annotated, Literal

from pydantic import Field, StringConstraints

from affectscope.core.settings import Section

PatternName = Annotated[str, StringConstraints(to_upper=True, strip_whitespace=True)]
Signed = Annotated[float, Field(ge=-1, le=1)]


class RerankingPolicy(Section):
    floors: dict[Literal["valence", "dominance", "self_worth", "intent"], Signed] = {
        "valence": -0.6,
        "self_worth": -0.4,
    }
    compounding: tuple[PatternName, ...] = ("NO_EXIT", "SELF_NULLIFY", "EXHAUSTION")
    patterns: tuple[PatternName, ...] = (
        "HOSTILITY", "USER_BLAME", "DEPENDENCY", "PRESSURE", "FALSE_REASSURANCE",
    )  # fmt: skip
    max_attack: float = Field(default=0.6, ge=0, le=1)
