from affectscope.core.privacy import KEEP_ALL as OPEN
from affectscope.core.privacy import Privacy

__all__ = ["OPEN", "Privacy"]
