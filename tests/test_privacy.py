import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from affectscope.core.masking import MASK, mask, passes_luhn
from affectscope.core.privacy import Privacy

PRIVATE = [
    "a.b+c@mail.example.co.uk",
    "zoë@müller.example",
    "ann%40example.org",
    "+44 (0)20 7946 0958",
    "+1.415.555.0132",
    "+31.612345678",
    "(555) 123-4567",
    "(020)7946.0958",
    "415 - 555 - 0132",
    "415.555.0132",
    "415 555.0132",
    "555-0132",
    "06.12345678",
    "06.12.34.56.78",
    "079 123.45.67",
    "030 / 1234567",
    "612 345 678",
    "20 34 56 78",
    "4 1 5 5 5 5 0 1 3 2",
    "14155550150.0",
    "123-45-6789",
    "192.168.10.100",
    "٠٥٠١٢٣٤٥٦٧",
    "९८७६५ ४३२१०",
    "０３－１２３４－５６７８",
    "DE89370400440532013000",
    "DE89 3704 0044 0532 0130 00",
    "GB29 NWBK 6016 1331 9268 19",
    "nl91abna0417164300",
    "FR14 2004 1010 0505 0001 3M02 606",
    "3782, 822463, 10005",
    "1234,5678,9012,3456",
]
HARMLESS = [
    "2026-03-01",
    "01.03.2026 14:30",
    "03/01/26 09:15-10:45",
    "2026-03-01T12:30:05.1234567+01:00",
    "2026-03-01 - 2026-03-05",
    "01.03.2026-05.03.2026",
    "1914-1918",
    "2019, 2020, 2021, 2022",
    "3.1415926",
    "+0.1234567",
    "0.25 0.50 0.75 1.00",
    "19.99 - 1299.00",
    "order 42",
    "1,250,000",
    "12 500 000",
    "$1234567",
    "1.234.567,89",
    "1 234 567 €",
    "1000-2000",
    "lines 1155–1169",
    "(1 + 0.010833) * 98765.432",
    "v10.12.2041",
    "10.0.19045.3803",
    "120.0.6099.109",
    "3.11.10 3.12.7",
    "numpy@1.26.4",
    "gpt-4.1-2025-04-14",
    "claude-sonnet-4-5-20250929",
    "1 2 3 4 5 6 7 8",
    "4 8 15 16 23 42",
    "10 20 30 40",
    "12, 345, 67, 890, 23",
    "1024, 2048, 4096, 8192",
    "1200\n3400\n1100\n5000",
]
GAPS = ["", " ", "-", ".", ",", ", ", "\n", "\r\n", "\t", "_", "\u202f", "\u2009", "\u200b", "  "]


@pytest.mark.parametrize("private", PRIVATE)
def test_mask_hides(private):
    assert mask(f"Use {private}, ok?") == f"Use {MASK * len(private)}, ok?"


@pytest.mark.parametrize("text", HARMLESS)
def test_mask_leaves(text):
    assert mask(f"It is {text}, ok?") == f"It is {text}, ok?"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("wa_14155550150", "wa_"),
        ("tel4155550150x", "telx"),
        ("电话13800138000。", "电话。"),
        ("On 2026-03-01 415 555 0132 rang", "On 2026-03-01  rang"),
        ("$20 4155550132", "$"),
        ("My card: 1234, 5678, 9012, 3456", "My card: "),
        ("In 2024, 4111, 1111, 1111, 1111, 12/27", "In 2024, , 12/27"),
    ],
)
def test_mask_finds_a_number_among_other_things(text, shown):
    assert mask(text).replace(MASK, "") == shown


@given(
    st.integers(3 * 10**14, 7 * 10**14 - 1).filter(lambda number: number // 10**11 % 100),
    st.sampled_from(GAPS),
    st.sampled_from("0٠०０"),
    st.sampled_from(["", "ref_", "no", "It is\n"]),
)
def test_no_digit_of_a_card_is_left(number, gap, zero, before):
    card = next(f"{number}{last}" for last in range(10) if passes_luhn(f"{number}{last}"))
    card = "".join(chr(ord(zero) + int(digit)) for digit in card)
    shown = mask(before + gap.join(card[at : at + 4] for at in range(0, 16, 4)) + " please")
    assert [one for one in shown if unicodedata.category(one) == "Nd"] == []


@given(st.text("0123456789 ()+-.,@ab\n"))
def test_mask_keeps_offsets(text):
    assert all(new in (old, MASK) for old, new in zip(text, mask(text), strict=True))


def test_masked_names_stay_apart_and_say_nothing_of_the_name():
    label = Privacy(mask=True).label
    names = [label(name) for name in ("1000001", "1000002", " 1000001", "acme")]
    assert names == [f"{MASK * 7} #1", f"{MASK * 7} #2", f" {MASK * 7} #1", "acme"]
    assert Privacy(mask=True).label("7654321") == names[0]


def test_no_text_keeps_only_what_is_known_to_be_safe():
    safe = {"tenant": 1000001, "time": "2026-03-01T10:00:00+00:00", "rating": 4, "cut": True}
    safe |= {"trace_id": "1234567890abcdef" * 2, "total_tokens": 1_234_567, "unread": "no content"}
    private = {"contact": 2025550143, "n": 4111111111111111.0, "cardCvv": 123, "zip": 94110}
    private |= {"ann@example.com": 1, "note": "Jo", "finish_reason": "Jo hung up"}
    nested = {"settings": {"top_p": 0.9, "stop": ["Jo"], "user": 2025550143}}
    nested |= {"tool_calls": [{"name": "find", "failed": False, "arguments": "Jo"}]}
    assert Privacy(no_text=True).metadata(safe | private | nested) == safe | {
        "settings": {"top_p": 0.9},
        "tool_calls": [{"name": "find", "failed": False}],
    }


@pytest.mark.parametrize("privacy", [Privacy(mask=True), Privacy(no_text=True)], ids=repr)
def test_stored_speakers_stay_apart_and_a_second_pass_changes_nothing(privacy):
    own = {"system": "Ring 415 555 0132", "seen": {"a@example.com": 1, "b@example.com": 2}}
    roles = ["a@example.com", "b@example.com", "A@example.com", "Customer", None]
    kept = [privacy.turn({"role": role, "text": "415 555 0132", "own": own}) for role in roles]
    first, second, again, *rest = (turn["role"] for turn in kept)
    assert (first != second, first == again, rest) == (True, True, ["Customer", None])
    assert not any(private in json.dumps(kept) for private in ("example", "555 0132"))
    assert list(map(privacy.turn, kept)) == kept
