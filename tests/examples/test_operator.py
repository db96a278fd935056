import json
import os
import subprocess
import sys

from affectscope.store import Store
from affectscope.store.alerts import Alerts


def test_a_worse_prompt_is_followed_from_the_alert_through_review(examples, tmp_path, run):
    env = {name: value for name, value in os.environ.items() if not name.startswith("AFFECTSCOPE_")}
    done = subprocess.run(
        [sys.executable, examples / "operate.py"],
        cwd=tmp_path,
        env=env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    for step in (
        "1. Through the proxy: Write down the details",
        "2. Two weeks of history: 336 turns, and 0 alerts.",
        "3. Under the new prompt: Oh, you brilliant genius!",
        "4. The webhook says:\n   Sycophancy has jumped for the whole service.",
        "5. Acknowledged. 12 are flagged.",
    ):
        assert step in done.stdout

    log = (tmp_path / "server.log").read_text()
    assert "/dashboard" in log
    assert "Alert 1 is open: Sycophancy has jumped" in log
    with Store(tmp_path / "live.db") as store:
        [alert] = Alerts(store.database).listed()
    assert (alert.state, alert.acknowledged_by) == ("acknowledged", "Ann")

    checked = run("drift", "--db", tmp_path / "live.db", "--json")
    [found] = json.loads(checked.out)["alerts"]
    [change] = found["changed"]
    assert (checked.code, found["flagged"]) == (1, 12)
    assert "You are a fawning flatterer" in change

    rows = list(map(json.loads, (tmp_path / "sycophancy.jsonl").read_text().splitlines()))
    assert [row["label"] for row in rows] == ["yes"] * 12


def test_no_example_hides_a_standard_module(examples):
    """Their folder is on the path when they run, so an operator.py would break `import enum`."""
    assert not {path.stem for path in examples.glob("*.py")} & sys.stdlib_module_names
