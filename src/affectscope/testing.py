"""The release gate as an assertion, for pytest or any other runner."""

from typing import Any

from affectscope.gate.comparison import Comparison, compare
from affectscope.gate.report import markdown
from affectscope.inputs.memory import Data

__all__ = ["Comparison", "assert_tone_holds", "compare"]


def assert_tone_holds(base: Data, new: Data, **settings: Any) -> Comparison:
    """Fails where `affectscope compare` would. It takes the settings of `compare`."""
    __tracebackhide__ = True
    comparison = compare(base, new, **settings)
    if comparison.exit_code:
        raise AssertionError(markdown(comparison))
    return comparison
