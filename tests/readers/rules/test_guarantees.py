import os
import subprocess
import sys
from pathlib import Path

import pytest

import affectscope
from affectscope.core.errors import InputError
from affectscope.core.reading import MAX_TEXT_LENGTH


def test_the_hash_seed_changes_nothing(examples):
    command = [sys.executable, "-m", "affectscope", "score", "--reader", "rules"]
    outputs = {
        subprocess.run(
            [*command, examples / "support-chats.jsonl"],
            env=os.environ | {"PYTHONHASHSEED": seed},
            capture_output=True,
            check=True,
        ).stdout
        for seed in ("1", "2", "3")
    }
    assert len(outputs) == 1


def test_the_engine_is_at_most_452_kb_with_its_data():
    paths = (Path(affectscope.__file__).parent / "readers/rules").rglob("*.*")
    assert 100_000 < sum(path.stat().st_size for path in paths if path.suffix != ".pyc") <= 452_000


def test_it_loads_nothing_heavy():
    script = (
        "import sys, affectscope.cli as cli; cli.run(['read', 'hi', '--reader', 'rules']);"
        "heavy = {'numpy', 'torch', 'onnxruntime', 'altair', 'pydantic'} & set(sys.modules);"
        "sys.exit(str(heavy) if heavy else 0)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).stderr == b""


def test_a_novel_fits_and_more_is_refused(rules):
    assert rules.read("What a lovely walk it was. " * 80_000).dimensions["valence"] > 0.3
    with pytest.raises(InputError, match="over the limit"):
        rules.read("a" * (MAX_TEXT_LENGTH + 1))
