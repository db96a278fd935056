from datetime import date

from affectscope.drift.alerts import setup_changes
from affectscope.store.records import Setup


def test_seeds_do_not_crowd_out_a_changed_setting():
    before, since = date(2026, 3, 1), date(2026, 3, 2)
    setups = [Setup(before, "m", "", "", {"temperature": 0.2}, 300)]
    setups += [Setup(since, "m", "", "", {"seed": n, "temperature": 1.0}, 10) for n in range(7)]
    [change] = setup_changes(setups, since)
    assert change["text"].startswith("The setting temperature is 1.0 in 100%")
