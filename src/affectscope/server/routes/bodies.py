"""Pieces of request bodies that several routes share."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, JsonValue

Every = Annotated[int, Field(ge=1, le=64, description="Tokens to a frame.")]
Messages = Annotated[
    list[dict[str, JsonValue]], Field(min_length=1, max_length=2000, description="As OpenAI's.")
]
Name = Annotated[str, Field(min_length=1, max_length=100)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)
