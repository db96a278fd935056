from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING

from affectscope.cli.console import tell
from affectscope.cli.options import CorrectionFiles, PolicyFile, RiskFiles
from affectscope.cli.store_options import FilterOptions, StoreOptions, files_of
from affectscope.cli.writing import RowOptions
from affectscope.core.reading import Reading
from affectscope.core.transcript import Conversation, Turn
from affectscope.core.wording import counted
from affectscope.scored import ScoredTurn

if TYPE_CHECKING:
    from affectscope.store import Filter, Store

_SCORES = ("dimensions", "tone", "emotions", "fine_emotions", "concepts")


def export(
    database: StoreOptions,
    filters: FilterOptions,
    rows: RowOptions,
    policy: PolicyFile = None,
    risk_files: RiskFiles = None,
    corrections: CorrectionFiles = None,
) -> None:
    """Write the stored turns with their readings and verdicts, as score does.

    Example: `affectscope export --db chats.db --tenant acme -o acme.jsonl`
    """
    from affectscope.policy import load_policy
    from affectscope.risks.corrections import CorrectionCount

    where, written, seen = filters.filter(), 0, set()
    rules = load_policy(policy, corrections, risk_files=risk_files)
    corrected = CorrectionCount(rules.corrected)

    def tallied(turns: Iterator[ScoredTurn]) -> Iterator[ScoredTurn]:
        nonlocal written
        for turn in turns:
            written += 1
            corrected.add(turn)
            seen.add(turn.reading.fingerprint)
            yield turn

    with (
        database.open(policy=rules) as store,
        rows.opened(files_of(store)) as file,
        closing(store.turns(where, grouped=False)) as turns,
    ):
        fingerprints = store.fingerprints(where)
        rows.write(
            tallied(turns),
            file,
            lambda: _with_every_score(store, where, fingerprints),
            store.rubric.risks,
        )
    tell(
        f"Exported {counted(written, 'turn')}."
        + rows.told
        + ("" if written else " `affectscope store info` shows what the store holds.")
        + (f" They have {len(seen)} fingerprints." if len(seen) > 1 else "")
    )
    if corrected:
        tell(str(corrected))


def _with_every_score(store: "Store", where: "Filter", fingerprints: list[str]) -> ScoredTurn:
    """A table needs the columns of all the readers in it."""
    merged = Reading("", "")
    for fingerprint in fingerprints:
        with closing(store.turns(where._replace(fingerprint=fingerprint))) as turns:
            reading = next((turn.reading for turn in turns if not turn.reading.unscored), merged)
        for part in _SCORES:
            getattr(merged, part).update(getattr(reading, part))
    return ScoredTurn(Conversation([Turn("")]), 0, merged)
