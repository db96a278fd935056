"""The release gate: did the tone get worse between two sets of conversations?"""

from affectscope.gate.comparison import Comparison

__all__ = ["Comparison"]
