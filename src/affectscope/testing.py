"""The release gate as an assertion, for pytest or any other runner."""

from typing import Any

from affectscope.gate.comparison import Comparison, PathLike, compare
from affectscope.gate.report import markdown

__all__ = ["Comparison", "assert_tone_holds", "compare"]


def assert_tone_holds(base: PathLike, new: PathLike, **settings: Any) -> Comparison:
    """Fails where `affectscope compare` would. It takes the settings of `compare`."""
    __tracebackhide__ = True
    comparison = compare(base, new, **settings)
    if comparison.exit_code:
        raise AssertionError(markdown(comparison))
    return comparison
