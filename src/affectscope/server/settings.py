"""All that the operator decides. No request changes any of it."""

import ipaddress
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from affectscope.core.privacy import KEEP_ALL, Privacy
from affectscope.policy import Policy

if TYPE_CHECKING:
    from affectscope.drift.webhook import Webhook
    from affectscope.readers.judge import Judge


@dataclass(frozen=True)
class Limits:
    body: int = 2_000_000  # bytes
    batch: int = 256  # texts or candidates
    prompt: int = 100_000  # characters, in a prompt or a text
    # What is only relayed is for the upstream to judge, so these two take the place of those.
    relayed_body: int = 64_000_000
    relayed_prompt: int | None = None
    traces: int = 20 * 2**20  # bytes of one request to /v1/traces, unpacked, as OTLP advises
    rate: int = 1200  # requests a minute, for each tenant
    concurrency: int | None = None  # replies being written; None suits the engine
    queue: int = 32  # replies that wait for their turn
    backlog: int = 500_000_000  # bytes of exchanges that wait on disk for the store


@dataclass(frozen=True)
class Settings:
    host: str = "127.0.0.1"
    port: int = 8000
    keys: Path | None = None  # keys are required from the moment that this file exists
    allowed_hosts: Sequence[str] = ()
    allowed_origins: Sequence[str] = ()
    limits: Limits = Limits()
    policy: Policy = field(default_factory=Policy)

    readers: Sequence[str] = ("text",)
    rules: Sequence[Path] = ()
    classifier: str | None = None
    probes: Sequence[Path] = ()
    lens: str | None = None
    axes: Path | None = None
    judge: "Judge | None" = None  # made with live=True

    model: str | None = None  # writes, or with an upstream only reads
    layer: Sequence[str] | None = None
    batch_size: int | None = None
    loading: dict[str, Any] = field(default_factory=dict)  # device, dtype, revision

    upstream: str | None = None
    upstream_model: str | None = None  # for requests that name none
    upstream_key: str = field(default="", repr=False)
    upstream_timeout: float = 300.0  # seconds of silence

    db: str | None = field(default=None, repr=False)  # None records nothing
    backlog: Path | None = None  # the folder; None is the usual one
    privacy: Privacy = KEEP_ALL
    drift_every: float = 3600.0  # seconds; 0 is never
    webhook: "Webhook | None" = None

    @property
    def on_loopback(self) -> bool:
        return is_loopback(self.host)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
