"""Whether an assistant has changed for the worse, from daily counts of flagged conversations."""

from affectscope.drift.counts import HISTORY_DAYS, Cell, Drift, Series, Shift
from affectscope.drift.find import find_drift

__all__ = ["HISTORY_DAYS", "Cell", "Drift", "Series", "Shift", "find_drift"]
