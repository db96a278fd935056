from affectscope.inputs.conversations import cleaned as make_storable
from affectscope.inputs.conversations import storable

__all__ = ["make_storable", "storable"]
