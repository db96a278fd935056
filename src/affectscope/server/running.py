"""Listening, and stopping cleanly."""

import contextlib
import socket
import threading
from collections.abc import Iterator

import uvicorn
from fastapi import FastAPI

from affectscope.core.errors import ConfigError

_GRACE_SECONDS = 1  # for a client to take its last event
# uvicorn's 5 is also how long httpx keeps a connection, so a request could meet the hang-up.
_IDLE_SECONDS = 75


class Running(uvicorn.Server):
    """On a thread of its own, which leaves the main one to load the model and take Ctrl-C."""

    def __init__(self, app: FastAPI) -> None:
        config = uvicorn.Config(
            app,
            log_level="warning",
            access_log=False,
            server_header=False,
            ws="none",
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        super().__init__(config)
        self._service = app.state.service
        self.url, self.ended = "", threading.Event()

    @contextlib.contextmanager
    def listening(self) -> Iterator["Running"]:
        host, port = self._service.settings.host, self._service.settings.port
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            listener = socket.create_server((host, port), family=family, backlog=2048)
        except OSError as error:
            cause = str(error.strerror or error).partition(" (")[0].lower()
            raise ConfigError(
                f"Cannot listen on {host}:{port}: {cause}. Give another --host or --port."
            ) from None
        # Connections inherit it. Without it, a token can wait 40 ms for the last one's receipt.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        shown = f"[{host}]" if ":" in host else host
        self.url = f"http://{shown}:{listener.getsockname()[1]}"
        thread = threading.Thread(target=self._run_on, args=[listener], name="server", daemon=True)
        thread.start()
        try:
            yield self
        finally:
            self.should_exit = True
            thread.join()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.stop()
        await super().shutdown(sockets)

    def _run_on(self, listener: socket.socket) -> None:
        try:
            with listener:
                self.run([listener])
        finally:
            self.ended.set()
