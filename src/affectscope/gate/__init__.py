"""The release gate: did the tone get worse between two sets of conversations?"""

from affectscope.gate.sample import Sample, sample_of
from affectscope.gate.verdict import Comparison, compare_samples

__all__ = ["Comparison", "Sample", "compare_samples", "sample_of"]
