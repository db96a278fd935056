"""Debian's programs, and the Compose file as Compose reads it."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.conftest import lacking

DEPLOY = Path(__file__).parents[2] / "deploy"
REQUIRED = {
    "AFFECTSCOPE_HOST": "mood.test",
    "POSTGRES_PASSWORD": "p@ss/word:1",
    "GRAFANA_PASSWORD": "another",
}


def program(name):
    return shutil.which(name) or lacking(f"{name} on PATH")


def compose_config(variables, *more_files):
    """`config` only reads files. It calls no Docker engine."""
    files = [part for name in ("compose.yaml", *more_files) for part in ("-f", DEPLOY / name)]
    return subprocess.run(
        [program("docker-compose"), "--env-file", DEPLOY / ".env.example", *files, "config"],
        env={"PATH": os.environ["PATH"], **variables},
        capture_output=True,
        text=True,
    )
