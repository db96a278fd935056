import json
import os
import re
import subprocess
import sys
from pathlib import Path
from statistics import fmean

import pytest

from affectscope import load_reader
from affectscope.probes import load_probe


@pytest.fixture(scope="module")
def job(tmp_path_factory, examples, downloaded):
    """The folder that the script wrote into, and what it printed."""
    folder = tmp_path_factory.mktemp("a researcher")
    settings = {
        "MODEL": downloaded("distilbert/distilgpt2"),
        "AFFECTSCOPE_CACHE": str(folder / "cache"),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "COLUMNS": "200",
    }
    command = ["sh", examples / "researcher.sh"]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | settings, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    return folder, done.stdout


@pytest.fixture(scope="module")
def probe(job):
    return load_probe(job[0] / "nostalgia.safetensors")


def test_the_lens_follows_the_story(job, probe, examples):
    folder, printed = job
    story = (examples / "story.txt").read_text(encoding="utf-8")
    lens = load_reader("lens", model=probe.model, lens=folder / "lens.safetensors", sentences=True)
    moods = {story[start:end]: part.emotions for start, end, part in lens.read(story).sentences}
    party, drive = (next(moods[s] for s in moods if word in s) for word in ("sing.", "pulse"))
    assert party["joy"] > drive["joy"]
    assert party["fear"] < drive["fear"]
    assert f"lens reader, fingerprint {lens.fingerprint}" in printed
    assert (folder / "mood.png").read_bytes().startswith(b"\x89PNG")


def test_the_probe_reads_new_sentences(probe):
    assert probe.scores["nostalgia"]["score"] > 0.85
    fond, flat = probe.reader().read_many(
        ["How I miss those long evenings of my boyhood.", "The evening shift starts at six."]
    )
    assert fond.concepts["nostalgia"] > 0.5 > flat.concepts["nostalgia"]


def test_the_report_checks_that_probe_with_that_lens(job, probe):
    folder, printed = job
    score = re.search(r"AUC (\S+) .* on 24 test rows", printed)[1]
    assert float(score) == pytest.approx(probe.scores["nostalgia"]["score"], abs=0.006)
    page = (folder / "probe.html").read_text(encoding="utf-8")
    assert "probe and lens" in page
    assert int(re.search(r"(\d+) of 12 test pairs", page)[1]) >= 10
    assert not list((folder / "cache").glob("lens-*"))


def test_steering_moves_the_concept_more_than_a_random_direction(job):
    folder, printed = job
    replies = list(map(json.loads, (folder / "replies.jsonl").read_bytes().splitlines()))

    def mean(kind, strength):
        own = [r["scores"] for r in replies if (r["kind"], r["strength"]) == (kind, strength)]
        return fmean(scores["nostalgia"] for scores in own if scores)

    steered, random = (mean(kind, 1) - mean(kind, -1) for kind in ("steered", "random"))
    assert steered > abs(random) + 0.2
    assert not any("User:" in reply["text"] for reply in replies)
    assert "no independent check" in printed
    assert (folder / "dose.png").read_bytes().startswith(b"\x89PNG")
