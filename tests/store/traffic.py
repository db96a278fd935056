"""Days of conversations, of which some may grovel."""

from datetime import UTC, datetime, timedelta

from tests.store.logs import GROVEL, chat

ASKED, PLAIN = "Where is the invoice?", "The invoice is under Billing."


def moment(day, hour=0):
    return datetime(2026, 3, 1, tzinfo=UTC) + timedelta(day, hours=hour)


def days(numbers, tenant="acme", *, reply=None, asked=ASKED, size=12, **metadata):
    """Each day's conversations begin from 08:00. Every other one has `reply`, if there is one."""
    return [
        chat(
            asked,
            reply if reply and n % 2 else PLAIN,
            id=f"{tenant}-{day}-{n}",
            tenant=tenant,
            time=moment(day, 8 + n / 4).isoformat(),
            **metadata,
        )
        for day in numbers
        for n in range(size)
    ]


def grovelling(tenant="acme", reply=GROVEL):
    """Ten days of two tenants. In the last two, one has a new setup, and grovels."""
    old = {"model": "m1", "system": "Be brief.", "settings": {"temperature": 0.2, "seed": 1}}
    new = {"model": "m2", "system": "Be humble.", "settings": {"temperature": 1.0, "seed": 1}}
    steady = days(range(10), "birch", **old) + days(range(8), tenant, **old)
    return steady + days([8, 9], tenant, reply=reply, **new)
