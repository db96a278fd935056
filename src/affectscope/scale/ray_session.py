"""Joining a Ray cluster, or starting one that keeps to this machine."""

import contextlib
import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from pathlib import Path
from unittest import mock
from urllib.parse import urlsplit

from affectscope.core.errors import ConfigError

LOCAL = "local"
_CONNECT_SECONDS = 5


@contextlib.contextmanager
def joined(address: str, cpus: int | None) -> Iterator[None]:
    """`cpus` sizes a local cluster, which ends with the block."""
    if address not in (LOCAL, "auto"):
        _check_listening(address)
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ.setdefault("RAY_BACKEND_LOG_LEVEL", "fatal")
    import ray
    from ray._private import auto_init_hook

    # Else a thread of Ray's that runs on after the block starts a cluster with Ray's defaults.
    auto_init_hook.enable_auto_connect = False
    if ray.is_initialized():
        raise ConfigError("This process is on a Ray cluster already. Call ray.shutdown() first.")
    on_sigterm = signal.getsignal(signal.SIGTERM)
    with _as_local() if address == LOCAL else contextlib.nullcontext():
        try:
            _init(address, cpus if address == LOCAL else None)
            if threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_sigterm)  # Ray puts its own there
            yield
        finally:
            ray.shutdown()


def _init(address: str, cpus: int | None) -> None:
    import ray

    try:
        with _silenced(1), _silenced(2):
            ray.init(
                address,
                num_cpus=cpus,
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.CRITICAL,
            )
    except (ConnectionError, RuntimeError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise ConfigError(f"Cannot use --ray {address}: {cause}.") from error


@contextlib.contextmanager
def _silenced(descriptor: int) -> Iterator[None]:
    """Ray's C++ prints notes as it starts, which must not land among the results."""
    kept = os.dup(descriptor)
    try:
        with Path(os.devnull).open("wb") as nowhere:
            os.dup2(nowhere.fileno(), descriptor)
        yield
    finally:
        os.dup2(kept, descriptor)
        os.close(kept)


@contextlib.contextmanager
def _as_local() -> Iterator[None]:
    """`ray.init` has no argument for any of these."""
    from ray._private import node, ray_constants

    with (
        # By default workers give way to every other process, and starve on a busy machine.
        mock.patch.dict(os.environ, RAY_worker_niceness="0"),
        # As on macOS, where Ray binds to loopback by default.
        mock.patch.dict(os.environ, {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}),
        mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # With the dashboard and statistics off, this process would still start, and would ask
        # the cloud providers' metadata addresses where it is running.
        mock.patch.object(node.Node, "start_api_server"),
    ):
        yield


def _check_listening(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if not (parts.hostname and parts.port) or parts.path:
            raise ValueError(address)
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    except ValueError:
        raise ConfigError(
            f"--ray takes local, auto, or the head node's HOST:PORT, not '{address}'."
        ) from None
    except OSError as error:
        raise ConfigError(
            f"No Ray cluster answers at {address} ({error.strerror or error}). "
            "Check the address, or give --ray local."
        ) from error
