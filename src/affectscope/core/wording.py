"""Numbers and lists in the sentences that people read."""


def counted(count: int, noun: str) -> str:
    """As in "1 turn" and "1,200 turns"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
