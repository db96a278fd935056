"""Seeded damage to texts and to JSON values."""

import copy
import re

_ODD_TEXTS = (
    *"\0\n\r\t \"'\\[]{}()<>|*+?!~^$#:=,;._-@/%\ufeff\u2028\u00b2\u0130\u0663\U0001f600",
    *("", "\n\n", "~~", "<!", "+ ", "nan", "inf", "-1", "1e999", "9" * 5000, "\\ud800", "[" * 2000),
    *(".a" * 2000, ".99999999999.", ".0.", "<think>", "</tool_call>"),
)
ODD_VALUES = (
    *(None, True, False, 0, -1, 1.5, 1e308, 10**30, 10**400, "", " ", "x", "\0", "\ud800"),
    *("\u00b2", "9" * 5000, "{", "[1]", '{"a": 1}', "null", "user", "tool", "<b>", "1e999"),
    *("0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00", "13/13/2020", "2026-03-20"),
    *([], [None], [[]], [1], ["x"], [{}], {}, {"": None}, {"role": []}, {"type": {}}, {"a": [1]}),
)
_ODD_TOML = (
    *("0", "-1", "1e308", "nan", "inf", "9" * 400, "9" * 5000, "true", '""', '"x"', '"\\u0000"'),
    *("[]", "[[]]", "[1]", '["x"]', "{}", "{a = 1}", "[{}]", "2026-03-20", "12:00:00"),
)


def damaged_text(text, chance):
    for _ in range(chance.randint(1, 4)):
        start = chance.randrange(len(text) + 1)
        end = start + chance.choice((0, 0, 1, 1, 3, 20, len(text)))
        elsewhere = text[chance.randrange(len(text) + 1) :][:30]
        text = text[:start] + chance.choice((*_ODD_TEXTS, *[elsewhere] * 8)) + text[end:]
    return text


def damaged_toml(text, chance):
    if chance.random() < 0.3:
        return damaged_text(text, chance)
    value = chance.choice(list(re.finditer(r"(?m)^\w+ = (.*)", text)))
    return text[: value.start(1)] + chance.choice(_ODD_TOML) + text[value.end(1) :]


def damaged_value(value, chance):
    value = copy.deepcopy(value)
    for _ in range(chance.randint(1, 3)):
        if places := list(_places(value)):
            parent, key = chance.choice(places)
            roll, (other, other_key) = chance.random(), chance.choice(places)
            if roll < 0.15:
                del parent[key]
            elif roll < 0.25 and isinstance(key, str):
                parent[damaged_text(key, chance)] = parent[key]
            elif roll < 0.5 and isinstance(parent[key], str):
                parent[key] = damaged_text(parent[key], chance)
            else:
                new = other[other_key] if roll > 0.85 else chance.choice(ODD_VALUES)
                parent[key] = copy.deepcopy(new)
    return value


def _places(value):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])
