"""Files to conversations. A container yields records, and a format makes turns of them."""

from affectscope.inputs.layout import Layout
from affectscope.inputs.log import Log

__all__ = ["Layout", "Log"]
