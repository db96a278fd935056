"""The flags of the commands that use the store."""

import dataclasses
import functools
from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from affectscope.cli.options import flag
from affectscope.core.errors import ConfigError

if TYPE_CHECKING:
    from affectscope.policy import PolicySource
    from affectscope.store import Filter, Privacy, Store

DEFAULT_STORE = "affectscope.db"
_filter = functools.partial(flag, "Filter")
_privacy = functools.partial(flag, "Privacy")


@dataclasses.dataclass
class StoreOptions:
    db: Annotated[
        str | None,
        flag(
            "Store",
            "--db",
            "URL",
            f"An SQLite file, or postgresql://USER@HOST/NAME. The default is ./{DEFAULT_STORE}.",
            envvar="AFFECTSCOPE_DB",
        ),
    ] = None

    def open(self, *, create: bool = False, policy: "PolicySource" = None) -> "Store":
        from affectscope.store import Store

        return Store(DEFAULT_STORE if self.db is None else self.db, create=create, policy=policy)


def files_of(store: "Store") -> list[Path]:
    """For `atomic_output`, which then refuses to write over the store."""
    return [Path(store.database.name)] * store.database.is_file


@dataclasses.dataclass
class FilterOptions:
    tenant: Annotated[str | None, _filter("--tenant", "NAME", "Only this tenant.")] = None
    log_model: Annotated[
        str | None,
        _filter("--log-model", "NAME", "Only replies by this model, as the log names it."),
    ] = None
    scenario: Annotated[str | None, _filter("--scenario", "NAME", "Only this scenario.")] = None
    region: Annotated[str | None, _filter("--region", "NAME", "Only this region.")] = None
    log_endpoint: Annotated[
        str | None, _filter("--log-endpoint", "NAME", "Only this endpoint, as the log names it.")
    ] = None
    since: Annotated[
        str | None,
        _filter(
            "--since", "DAY", "Only conversations begun on this UTC day or later, as 2026-03-01."
        ),
    ] = None
    until: Annotated[
        str | None,
        _filter("--until", "DAY", "Only conversations begun on this UTC day or earlier."),
    ] = None
    # Not `conversation`, which InputOptions has for its column.
    conversation_id: Annotated[
        str | None,
        _filter("--conversation", "ID", "Only the conversation with this id in its log."),
    ] = None
    fingerprint: Annotated[
        str | None,
        _filter(
            "--fingerprint", "HASH", "Only what this reader has read. `store info` lists them."
        ),
    ] = None

    def filter(self) -> "Filter":
        from affectscope.store import Filter

        since, until = _day("--since", self.since), _day("--until", self.until)
        if since and until and since > until:
            raise ConfigError(f"--since {since} is after --until {until}. Swap them.")
        labels = self.tenant, self.log_model, self.scenario, self.region, self.log_endpoint
        return Filter(*labels, since, until, self.conversation_id, self.fingerprint)


def _day(name: str, given: str | None) -> date | None:
    try:
        return None if given is None else date.fromisoformat(given)
    except ValueError:
        raise ConfigError(f"{name} takes a day such as 2026-03-01, not '{given}'.") from None


@dataclasses.dataclass
class PrivacyOptions:
    sample: Annotated[
        float, _privacy("--sample", "SHARE", "Keep this share of conversations, such as 0.1.")
    ] = 1.0
    mask: Annotated[
        bool, _privacy("--mask", None, "Hide e-mail addresses, and phone and card numbers.")
    ] = False
    no_text: Annotated[
        bool, _privacy("--no-text", None, "Store the readings, but none of the words.")
    ] = False
    keep_days: Annotated[
        int | None,
        _privacy("--keep-days", "N", "Delete conversations whose last turn is over N days old."),
    ] = None

    def privacy(self) -> "Privacy":
        from affectscope.store import Privacy

        return Privacy(**dataclasses.asdict(self))
