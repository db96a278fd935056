"""`ray_reader`. Ray itself is imported only once it is known to be there."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from affectscope.core.errors import require_extra
from affectscope.core.reading import Reader
from affectscope.scale.ray_session import joined
from affectscope.scale.reader import SpreadReader
from affectscope.scale.settings import check_shareable, packed_for_travel


@contextlib.contextmanager
def ray_reader(
    address: str, name: str | Sequence[str] = "text", *, workers: int | None = None, **rest: Any
) -> Iterator[Reader]:
    """`load_reader(name, **rest)` on each CPU of a cluster, or each GPU if it can use one."""
    require_extra("ray", "--ray", "ray", "pyarrow", "pandas")
    check_shareable(rest)
    settings = packed_for_travel({"name": name, **rest})
    with joined(address, workers):
        from affectscope.scale.ray_data import RayPool

        with contextlib.closing(RayPool(settings, workers)) as pool:
            yield SpreadReader(pool)
