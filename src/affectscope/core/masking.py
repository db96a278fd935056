r"""Hiding e-mail addresses, and phone, card and account numbers, in a text.

Any seven digits in a run are private unless they are plainly something else, such as a date, a
price, a version or a list. `\d` matches the digits of every script.
"""

import re
from collections.abc import Callable
from itertools import pairwise

MASK = "\u2022"
FEWEST_DIGITS = 7
_SETTLED = "\0"  # stands for what an earlier pass has hidden or let through

_SPACE = r"[^\S\r\n]|[\xad\u200b-\u200f\u202a-\u202e\u2060\ufeff]"
_DASH = r"[-\u2010-\u2015\u2212\u30fc\uff0d]"
_DOT = r"[._/\xb7\u2027\u30fb\uff0e]"
_OPEN, _CLOSE, _PLUS = r"[(\[\uff08]", r"[)\]\uff09]", r"[+\uff0b]"
_GAP = (
    rf"(?:(?:{_SPACE}){{1,2}}|(?:{_SPACE})?{_DASH}(?:{_SPACE})?|{_DOT}| / "
    rf"|{_CLOSE}(?:{_SPACE}|{_DASH}|\.){{0,3}}|(?:{_SPACE}|{_DASH})?{_OPEN})"
)
_RUN = rf"\d(?:{_GAP}?\d){{{FEWEST_DIGITS - 1},}}+"
# A number that stands alone is not one part of a longer one.
_START, _END = rf"(?<!\d)(?<!\d{_DOT})(?<!\d{_DASH})", rf"(?!(?:{_DOT}|{_DASH})?\d)"

_EMAIL = r"(?<![\w.+%-])[\w.+%'-]{1,200}+[@\uff20][\w-]{1,63}(?:\.[\w-]{1,63}){1,8}"
_ESCAPED_EMAIL = r"(?<![\w.+%-])[\w.+%-]{1,64}%40[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}"
_IBAN = (
    r"(?<![A-Za-z\d])[A-Za-z]{2}\d\d[\s.-]?(?:[A-Z\d]{4}|[a-z]{4})"
    r"(?:[\s.-]?(?=[A-Z]{0,3}\d)[A-Z\d]{4}){1,6}(?:[\s.-]?(?=[A-Z]{0,2}\d)[A-Z\d]{1,3})?(?!\d)"
)

_YEAR, _MONTH, _DAY = r"(?:1[5-9]|20)\d\d", r"(?:1[0-2]|0?[1-9])", r"(?:3[01]|[12]\d|0?[1-9])"
_DATE = "|".join(
    rf"{_YEAR}{gap}{_MONTH}{gap}{_DAY}|(?:{_DAY}{gap}{_MONTH}|{_MONTH}{gap}{_DAY}){gap}{_YEAR}"
    for gap in (r"\.", "/", "-")
)
_SHORT_DATE = rf"(?:{_DAY}/{_MONTH}|{_MONTH}/{_DAY})/\d\d"
_CLOCK = r"(?<![\d:])[0-2]?\d:[0-5]\d(?::[0-5]\d(?:[.,]\d{1,9})?)?(?!\d)"
_RELEASE = r"20[1-3]\d(?:(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])|-[01]\d-[0-3]\d)"
_TIMES = (
    rf"{_START}(?:{_DATE}|{_SHORT_DATE})(?:(?:{_DASH}|/)(?:{_DATE}|{_SHORT_DATE}))?{_END}"
    rf"|{_CLOCK}|(?<=[A-Za-z])(?:[-_.]?\d{{1,2}}){{0,3}}[-_@]{_RELEASE}{_END}"
)

_CURRENCY = r"[$\xa2-\xa5\u20a0-\u20bf]|\b(?:USD|EUR|GBP|JPY|CHF|INR|CNY|CAD|AUD|SEK|NOK|DKK|PLN)\b"
_AMOUNT = r"(?:[1-9]\d{0,2}(?:[^\S\r\n]\d{3}){1,3}|[1-9]\d{0,2}(?:\.\d{3}){1,3}|[1-9]\d{0,8})"
_AMOUNTS = (
    rf"(?:{_CURRENCY})\s?{_AMOUNT}(?:[.,]\d\d)?(?!{_GAP}?\d)"
    rf"|{_START}(?<!\d\s){_AMOUNT}(?:[.,]\d\d)?\s?(?:{_CURRENCY}|euros?\b|dollars?\b)(?!\s?\d)"
    rf"|{_START}[1-9]\d{{0,2}}(?:,\d{{3}})++(?:\.\d\d?)?{_END}"
    rf"|{_START}(?<!\d\s)[1-9]\d{{0,2}}(?:[^\S\r\n]\d{{3}}|\.\d{{3}}){{1,3}},\d\d(?!\d)"
)
_DECIMAL = r"(?:[1-9]?\d\.\d{1,20}|[1-9]\d{0,6}\.\d{1,3})"
_DECIMALS = rf"{_START}{_DECIMAL}(?:(?:{_DASH}|/){_DECIMAL})?{_END}"
# With no "v" before it, a version has a short part in the middle, as no phone number does.
_VERSIONS = (
    rf"(?i:\bv|\bversion:? |[=~^>]=)\d{{1,4}}(?:\.\d{{1,5}}){{1,3}}{_END}"
    rf"|{_START}(?!(?:[12]?\d?\d\.){{3}}[12]?\d?\d(?!\d))"
    rf"\d{{1,4}}\.(?:\d\.\d{{1,5}}(?:\.\d{{1,5}})?|\d\d?\.\d\d?)(?:-\d{{1,3}})?{_END}"
)
_DIALLED = rf"(?<!\d)(?:{_PLUS} ?{_OPEN}?|{_OPEN}(?=\d{{2,5}}{_CLOSE})|{_START}(?=0\d)){_RUN}"

_LIST_GAP = rf"(?:{_SPACE}|{_DASH}|{_DOT}|[\r\n,;:|*\u060c\u3001\uff0c]){{1,4}}"
_CARD = re.compile(
    rf"(?<!\d)(?=(\d{{4}}{_LIST_GAP}\d{{6}}{_LIST_GAP}\d{{4,5}}|\d{{8}}{_LIST_GAP}\d{{8}}"
    rf"|(?:\d{{4}}{_LIST_GAP}){{3}}\d{{3,4}}|(?:\d{{4}}{_LIST_GAP}){{3}}\d{{1,2}})(?!\d))"
)
_ABOUT_CARDS = re.compile(r"(?i)card|visa|amex|\bcc\b|\bpan\b|credit|debit|carte|karte|tarjeta")
_DIGITS = re.compile(r"\d+")
_WORTH_A_LOOK = re.compile(rf"[@\uff20]|%40|\d(?:\D{{0,5}}+\d){{{FEWEST_DIGITS - 1}}}")


def _groups(number: str) -> list[str]:
    """Its runs of digits, in Latin digits."""
    return ["".join(str(int(digit)) for digit in run) for run in _DIGITS.findall(number)]


def _is_series(groups: list[str]) -> bool:
    """Years, round numbers, or short numbers in even steps or in order."""
    if len(groups) < 2 or any(len(run) > 8 or (run[0] == "0" and run != "0") for run in groups):
        return False
    numbers = list(map(int, groups))
    if all(1500 <= number < 2100 for number in numbers):
        return True
    if all(number % 100 == 0 for number in numbers):
        return True
    steps = [after - before for before, after in pairwise(numbers)]
    if max(numbers) >= 1000 or len(steps) < 2:
        return False
    in_order = min(steps) >= 0 or max(steps) <= 0
    # Four pairs of digits are a phone number in some countries.
    return in_order and (len(set(steps)) == 1 or len(steps) > 3)


def _is_private(number: str) -> bool:
    groups = _groups(number)
    if re.fullmatch(r"[1-9]\d{3}\u2013\d{4}", number) and groups[0] < groups[1]:
        return False  # a range
    is_round = re.fullmatch(r"\d{3}0{4,}|\d{4}000", "".join(groups))
    in_thousands = len(groups) == 1 or all(len(run) == 3 for run in groups[1:])
    return not (is_round and in_thousands) and not _is_series(groups)


def _is_dialled(number: str) -> bool:
    """One that begins as only a phone number does, and is no signed decimal."""
    return not re.fullmatch(r"\+ ?(?:0\.\d+|\d\.\d{1,8}|\d{1,7}\.\d\d?)", number)


def passes_luhn(digits: str) -> bool:
    """The check digit that every payment card has."""
    doubled = (int(digit) * (1 + place % 2) for place, digit in enumerate(reversed(digits)))
    return sum(number // 10 + number % 10 for number in doubled) % 10 == 0


def _cards(text: str) -> list[tuple[int, int]]:
    """A card set out with commas or on several lines looks like a list, so it needs a sign."""
    found = []
    for match in _CARD.finditer(text):
        (start, end), groups = match.span(1), _groups(match[1])
        digits = "".join(groups)
        is_issued = "22" <= digits < "7" and passes_luhn(digits)
        is_named = _ABOUT_CARDS.search(text, max(start - 40, 0), start)
        is_tight = len(digits) >= 15 and re.fullmatch(r"[\d,]+", match[1])
        if (is_issued or is_named or is_tight) and not _is_series(groups):
            found.append((start, end))
    return found


def _has_digits(iban: str) -> bool:
    return sum(map(str.isdigit, iban)) >= 10


def _spans(
    pattern: str, wanted: Callable[[str], bool] = bool
) -> Callable[[str], list[tuple[int, int]]]:
    # `re` keeps what it has compiled, so a run with no --mask pays nothing for these.
    return lambda text: [found.span() for found in re.finditer(pattern, text) if wanted(found[0])]


# Each pass finds some spans, and either hides them or saves them from the passes after it.
_PASSES = (
    (_spans(f"{_EMAIL}|{_ESCAPED_EMAIL}", lambda found: not re.search(r"[\d.]{2}$", found)), True),
    (_spans(_IBAN, _has_digits), True),
    (_spans(_TIMES), False),
    (_cards, True),
    (_spans(_DIALLED, _is_dialled), True),
    (_spans(f"{_AMOUNTS}|{_VERSIONS}|{_DECIMALS}"), False),
    (_spans(_RUN, _is_private), True),
)


def mask(text: str) -> str:
    """The text with a dot for each private character, so that offsets into it still hold."""
    if not _WORTH_A_LOOK.search(text):
        return text
    shown, unsettled = list(text), list(text)
    for find, hides in _PASSES:
        for start, end in find("".join(unsettled)):
            unsettled[start:end] = _SETTLED * (end - start)
            if hides:
                shown[start:end] = MASK * (end - start)
    return "".join(shown)
