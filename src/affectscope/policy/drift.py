"""How readily a change raises an alert."""

from pydantic import Field

from affectscope.core.settings import Section


class DriftPolicy(Section):
    false_alerts_per_year: float = Field(default=2.0, ge=0.001, le=365)
    smallest_change: float = Field(default=0.03, ge=0, le=1)
