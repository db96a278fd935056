"""The turns behind a figure, on a page that has no script.

A listing shows its first few entries. A link to it shows them all, and a link to one of its groups
shows only that group's. `core/templates/listing.html` does both with CSS, so no entry is repeated.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

PREVIEW = 3  # entries that show before any link is followed
FEWEST_IN_GROUP = 3  # past a listing's bound, so that a link to a group is never empty

Item = TypeVar("Item")


class Entry(NamedTuple):
    body: Any  # what the page's own macro draws
    groups: Sequence[Hashable] = ()
    turns: int = 1  # that it stands for
    is_aside: bool = False  # shown only under one of its groups


class Subset(NamedTuple):
    title: str
    total: int


@dataclass
class Listing:
    anchor: str
    title: str
    note: str
    total: int  # of the turns that it would show, had it no bound
    entries: list[Entry]
    groups: dict[Hashable, Subset] = field(default_factory=dict)
    preview: int = PREVIEW
    nouns: tuple[str, str] = ("reply", "replies")

    def __post_init__(self) -> None:
        self.numbers = {group: number for number, group in enumerate(self.groups)}

    def link(self, group: Hashable = None) -> str:
        """The id that shows a group's entries, or all. It is empty for a group that has none."""
        if group is None:
            return self.anchor
        return f"{self.anchor}-{self.numbers[group]}" if group in self.numbers else ""

    def extent(self, group: Hashable = None) -> str:
        """How many there are, and how many of them the page leaves out."""
        total = self.total if group is None else self.groups[group].total
        shown = self.shown(group)
        rest = f"; this page has the first {shown:,}, and leaves out {total - shown:,}"
        return f"{total:,} {self.nouns[total != 1]}{rest * (shown < total)}"

    def shown(self, group: Hashable = None) -> int:
        return sum(
            entry.turns
            for entry in self.entries
            if (not entry.is_aside if group is None else group in entry.groups)
        )


def within_bound(
    ranked: Iterable[Item], most: int, groups_of: Callable[[Item], Sequence[Hashable]]
) -> list[Item]:
    """The first `most`, and any others that are among the first few of one of their groups."""
    kept: list[Item] = []
    sizes = Counter[Hashable]()
    for item in ranked:
        groups = groups_of(item)
        if len(kept) < most or any(sizes[group] < FEWEST_IN_GROUP for group in groups):
            kept.append(item)
            sizes.update(groups)
    return kept
