"""The stack on loopback: the files of deploy/, and the commands that the Compose file gives."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import httpx
import yaml

from tests.deploy.programs import DEPLOY, REQUIRED, compose_config, program
from tests.loopback import free_ports

REPLICAS = ("replica-1", "replica-2")


def eventually(check, seconds=90):
    """What `check` returns, once it stops failing."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            return check()
        except (AssertionError, httpx.HTTPError):
            if time.monotonic() > deadline:
                raise
        time.sleep(0.1)


class Stack:
    def __init__(self, folder, db, upstream):
        self.folder, self.db, self.upstream, self.processes = folder, db, upstream, {}
        self.ports = free_ports([*REPLICAS, "caddy", "prometheus"])
        flags = f"--reader rules --upstream {upstream.url} --rate 100000"
        variables = REQUIRED | {"AFFECTSCOPE_FLAGS": flags, "AFFECTSCOPE_SCHEME": "http"}
        self.services = yaml.safe_load(compose_config(variables).stdout)["services"]
        self.host = f"{REQUIRED['AFFECTSCOPE_HOST']}:{self.ports['caddy']}"
        self.scrape_key = folder / "scrape/key"
        self._env = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "OMP_NUM_THREADS": "1",
            "HOME": str(folder),
            "AFFECTSCOPE_KEYS": str(folder / "keys.json"),
            "SCRAPE_KEY_FILE": str(self.scrape_key),
        }

    def url(self, name):
        return f"http://127.0.0.1:{self.ports[name]}"

    def keys(self, *arguments):
        command = [DEPLOY / "keys.sh", *arguments]
        return subprocess.check_output(command, env=self._env, text=True).strip()

    def client(self, **headers):
        """A tenant's, through Caddy."""
        usual = {"Host": self.host, "Authorization": f"Bearer {self.key}"}
        return httpx.Client(base_url=self.url("caddy"), headers=usual | headers, timeout=30)

    def prometheus(self, path, **parameters):
        response = httpx.get(f"{self.url('prometheus')}/api/v1/{path}", params=parameters)
        return response.raise_for_status().json()["data"]

    def start(self):
        self.scrape_key.parent.mkdir()
        self.key = self.keys("add", "acme")
        self._start_prometheus()
        self.start_replicas()
        self._start_caddy()
        with self.client() as client:
            eventually(lambda: client.get("/health/ready").raise_for_status())

    def start_replicas(self):
        """Those that are not running."""
        for name in REPLICAS:
            if name not in self.processes or self.processes[name].poll() is not None:
                self._start_replica(name)
        for name in REPLICAS:
            self._await_replica(name)

    def kill(self, name):
        self.processes[name].kill()
        self.processes[name].wait()

    def close(self):
        for name in self.processes:
            self.kill(name)

    def _spawn(self, name, command, **env):
        with (self.folder / f"{name}.log").open("a") as log:
            self.processes[name] = subprocess.Popen(
                command, cwd=self.folder, env=self._env | env, stdout=log, stderr=log
            )

    def _start_replica(self, name):
        command = self.services[name]["command"]
        words = shlex.split(command) if isinstance(command, str) else list(command)
        words[words.index("--host") + 1] = "127.0.0.1"
        words[words.index("--policy") + 1] = str(DEPLOY / "policy.toml")
        port = ["--port", str(self.ports[name])]
        self._spawn(name, ["affectscope", *words, *port], AFFECTSCOPE_DB=self.db)

    def _await_replica(self, name):
        def ready():
            if self.processes[name].poll() is not None:
                raise RuntimeError((self.folder / f"{name}.log").read_text())
            httpx.get(f"{self.url(name)}/health/ready").raise_for_status()

        eventually(ready)

    def _start_caddy(self):
        self._spawn(
            "caddy",
            [program("caddy"), "run", "--config", DEPLOY / "Caddyfile", "--adapter", "caddyfile"],
            SITE=f"{self.services['caddy']['environment']['SITE']}:{self.ports['caddy']}",
            REPLICAS=" ".join(f"127.0.0.1:{self.ports[name]}" for name in REPLICAS),
            GLOBAL_OPTIONS="auto_https off\ndefault_bind 127.0.0.1",
        )

    def _start_prometheus(self):
        config = shutil.copytree(DEPLOY / "prometheus", self.folder / "prometheus")
        targets = [f"127.0.0.1:{self.ports[name]}" for name in REPLICAS]
        often = {"__scrape_interval__": "1s", "__scrape_timeout__": "1s"}
        (config / "replicas.yml").write_text(json.dumps([{"targets": targets, "labels": often}]))
        self._spawn(
            "prometheus",
            [
                program("prometheus"),
                f"--config.file={config / 'prometheus.yml'}",
                f"--storage.tsdb.path={self.folder / 'metrics'}",
                f"--web.listen-address=127.0.0.1:{self.ports['prometheus']}",
            ],
        )
