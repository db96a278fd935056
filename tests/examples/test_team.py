import os
import subprocess
import sys
from pathlib import Path


def test_a_team_audits_and_the_gate_stops_a_fawning_release(examples, tmp_path):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["sh", examples / "team.sh"],
        cwd=tmp_path,
        env=os.environ | {"PATH": path, "PYTHONDONTWRITEBYTECODE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert "Flagged replies" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "gate.md").read_text().startswith("## Fail: sycophancy got worse.")
