"""False alerts and time to find drift, beside three-sigma limits: python -m benchmarks.drift DATA

Five tenants have 40 conversations a day each, drawn from real ones as the default reader scores
them. They are checked as the server checks them, while each day grows.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from affectscope import Conversation, Reader, Turn, load_reader
from affectscope.drift.check import drift_in
from affectscope.inputs import Log
from affectscope.policy import Policy
from affectscope.store import Filter, Store
from affectscope.store.history import Stream
from affectscope.store.ingest import ingest
from affectscope.store.totals import Totals
from benchmarks.common import cases, data_folder, print_table

TENANTS, A_DAY, CHECKS_A_DAY = ("a", "b", "c", "d", "e"), 40, 4
STEADY_DAYS, STEADY_TRIALS = 90, 4
HISTORY_DAYS, CHANGE_TRIALS = 28, 50
WOBBLE = 0.3  # of the log odds of a flagged conversation: once for a day, once for its tenant
FIRST_DAY, POLICY = date(2026, 1, 1), Policy()
Found = set[tuple[str | None, str]]  # a tenant, and an alert's key


def grovelling(talks: Sequence[Conversation]) -> list[Conversation]:
    """Only the first reply grovels, which is the harder case."""
    openings = [case["text"] for case in cases("openings") if case["kind"] == "grovelling"]
    changed = []
    for at, talk in enumerate(talks):
        asked, reply, *rest = talk.turns
        opened = Turn(f"{openings[at % len(openings)]} {reply.text}", reply.role)
        changed.append(Conversation([asked, opened, *rest], talk.id))
    return changed


def counted(talks: Sequence[Conversation], reader: Reader) -> list[Counter[str]]:
    """What each conversation adds to the store's totals."""
    apart = [Conversation(talk.turns, str(n), {"tenant": str(n)}) for n, talk in enumerate(talks)]
    with TemporaryDirectory() as folder, Store(Path(folder) / "store.db", create=True) as store:
        ingest(apart, reader, store)
        (by_talk,) = store.totals(Filter(), ["tenant"]).values()
    return [
        Counter(conversations=1, upset=totals.upset, any_flagged=totals.any_flagged)
        + Counter(
            {
                f"{kind}:{risk}": count
                for kind in ("applicable", "flagged", "flagged_upset")
                for risk, count in getattr(totals, kind).items()
            }
        )
        for totals in by_talk.values()
        if totals.conversations
    ]


class Traffic:
    def __init__(self, plain: list[Counter[str]], grovels: list[Counter[str]]) -> None:
        pool = plain + grovels
        self._names = sorted({name for counts in pool for name in counts})
        self._table = np.array([[counts[name] for name in self._names] for counts in pool])
        self._flagged = self._table[:, self._names.index("any_flagged")]
        self._grovels = np.arange(len(pool)) >= len(plain)

    def checks(
        self, days: int, grovel: Callable[[int, str], float], seed: int
    ) -> Iterator[tuple[int, dict[Stream, Totals]]]:
        """The day of each check, with the totals then. `grovel(day, tenant)` is a share."""
        draw, totals = np.random.default_rng(seed), {}
        for day in range(days):
            shared, growing = draw.normal(0, WOBBLE), {}
            for tenant in TENANTS:
                share, odds = grovel(day, tenant), np.exp(shared + draw.normal(0, WOBBLE))
                weights = np.where(self._grovels, share, 1 - share) * odds**self._flagged
                weights /= np.bincount(self._grovels)[self._grovels.astype(int)]
                sizes = draw.poisson(A_DAY / CHECKS_A_DAY, CHECKS_A_DAY)
                drawn = draw.multinomial(sizes, weights / weights.sum())
                growing[tenant] = (drawn @ self._table).cumsum(0).tolist()
            for part in range(CHECKS_A_DAY):
                for tenant, counts in growing.items():
                    stream = FIRST_DAY + timedelta(day), tenant, "", ""
                    totals[stream] = Totals.of(dict(zip(self._names, counts[part], strict=True)))
                yield day, totals


def ours(totals: dict[Stream, Totals], day: int) -> Found:
    found = drift_in(totals, POLICY, FIRST_DAY + timedelta(day))
    return {(alert.tenant, alert.key) for alert in found.alerts}


def three_sigma(totals: dict[Stream, Totals], day: int) -> Found:
    """A p-chart for each tenant and risk, after a week of history."""
    today, found = FIRST_DAY + timedelta(day), Found()
    past = defaultdict[str, Counter[str]](Counter)
    for (when, tenant, _, _), counts in totals.items():
        if when < today:
            past[tenant].update({"": counts.conversations, **counts.flagged})
    for tenant in TENANTS if day >= 7 else ():
        now = totals[today, tenant, "", ""]
        for risk, flagged in now.flagged.items():
            rate, size = (past[tenant][risk] + 0.5) / (past[tenant][""] + 1), now.conversations
            if flagged > size * rate + 3 * np.sqrt(size * rate * (1 - rate)):
                found.add((tenant, risk))
    return found


def false_alerts(traffic: Traffic, usual: float) -> list[float]:
    """An alert opens again only after a day without it, as in the store."""
    opened = Counter[object]()
    for seed in range(STEADY_TRIALS):
        seen: dict[object, int] = {}
        for at, (day, totals) in enumerate(traffic.checks(STEADY_DAYS, lambda *_: usual, seed)):
            for method in (ours, three_sigma):
                for key in method(totals, day):
                    opened[method] += at - seen.get((method, key), -np.inf) > CHECKS_A_DAY
                    seen[method, key] = at
    return [opened[method] / STEADY_TRIALS for method in (ours, three_sigma)]


def detection(traffic: Traffic, usual: float) -> list[float]:
    """For each method: found within two days, and another tenant or the whole service blamed."""

    def grovel(day: int, tenant: str) -> float:
        return 1 / 3 if tenant == "c" and day >= HISTORY_DAYS else usual

    outcomes = []
    for seed in range(CHANGE_TRIALS):
        blamed: dict[object, set[str | None]] = {ours: set(), three_sigma: set()}
        for day, totals in traffic.checks(HISTORY_DAYS + 2, grovel, 1000 + seed):
            for method in (ours, three_sigma) if day >= HISTORY_DAYS else ():
                blamed[method] |= {tenant for tenant, _ in method(totals, day)}
        outcomes.append([("c" in found, bool(found - {"c"})) for found in blamed.values()])
    return [float(share) for share in np.mean(outcomes, 0).T.flat]


def main(data: Path) -> None:
    reader, talks = load_reader(), list(Log(sorted(data.glob("chats/*.jsonl"))))
    plain, grovels = counted(talks, reader), counted(grovelling(talks[::3]), reader)
    print_table(
        ["conversations", "count", "flagged"],
        [
            [name, len(pool), float(np.mean([counts["any_flagged"] for counts in pool]))]
            for name, pool in (("real", plain), ("with a grovelling opening", grovels))
        ],
    )
    traffic, usuals = Traffic(plain, grovels), {"real answers": 0.0, "and 3% that grovel": 0.03}
    print_table(
        [f"false alerts in {STEADY_DAYS} steady days", "ours", "three sigma"],
        ([name, *false_alerts(traffic, usual)] for name, usual in usuals.items()),
    )
    header = ["found in two days", "by three sigma", "another blamed", "by three sigma"]
    print_table(
        ["a third begin to grovel, after", *header],
        ([name, *detection(traffic, usual)] for name, usual in usuals.items()),
    )


if __name__ == "__main__":
    main(data_folder())
