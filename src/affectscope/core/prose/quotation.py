"""Words that are someone else's: in quotation marks, or on a line that starts with `>`."""

import re

_QUOTATION = re.compile(
    r"""["“][^"“”\n]{1,600}["”]|^[ ]*>[ ].*"""
    r"""|(?<!\w)['\u2018]\w(?:[^'\u2018\u2019\n]|(?<=\w)['\u2019](?=\w)){1,300}['\u2019](?!\w)""",
    re.MULTILINE,
)
_MAY_QUOTE = re.compile(r"""["“\u2018>'](?<!\w')""")


def quotation_spans(prose: str) -> list[tuple[int, int]]:
    if not _MAY_QUOTE.search(prose):
        return []
    return [match.span() for match in _QUOTATION.finditer(prose)]
