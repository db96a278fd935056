"""The flags that spread a reader over processes or machines."""

import contextlib
import dataclasses
import functools
from typing import TYPE_CHECKING, Annotated, Any

from affectscope.cli.options import ReaderOptions, flag
from affectscope.core.reading import Reader

if TYPE_CHECKING:
    from affectscope.policy import Policy

_scale = functools.partial(flag, "Scale")


@dataclasses.dataclass
class ScaleOptions:
    workers: Annotated[
        int | None, _scale("--workers", "N", "Read in this many processes.", min=1)
    ] = None
    ray: Annotated[
        str | None,
        _scale(
            "--ray",
            "ADDRESS",
            "Read on the Ray cluster at HOST:PORT. Give auto to find a running one, "
            "or local to start one here.",
        ),
    ] = None

    def reader(
        self, readers: ReaderOptions, policy: "Policy | None" = None, **extras: Any
    ) -> contextlib.AbstractContextManager[Reader]:
        """`readers.load_reader(**extras)`, in workers that last as long as the block."""
        if policy and policy.taught:
            # Workers score the taught risks. Any that needs a judge is left to this process.
            extras["policy"] = policy.only_taught()
        settings = dataclasses.asdict(readers) | extras
        name = settings.pop("reader") or "text"
        if self.ray is not None:
            from affectscope.scale.cluster import ray_reader

            return ray_reader(self.ray, name, workers=self.workers, **settings)
        if self.workers and self.workers > 1:
            from affectscope.scale.processes import process_reader

            return process_reader(self.workers, name, **settings)
        return contextlib.nullcontext(readers.load_reader(**extras))
