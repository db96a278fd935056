import contextlib
import dataclasses
import functools
import os
import re
import signal
from typing import Annotated

import typer

from affectscope.cli.alert_options import AlertOptions
from affectscope.cli.console import tell
from affectscope.cli.keys import USUAL_FILE, KeyFile
from affectscope.cli.options import PolicyFile, ReaderOptions, flag
from affectscope.cli.store_options import PrivacyOptions
from affectscope.core.errors import AffectscopeError, ConfigError, require_extra

_upstream = functools.partial(flag, "Upstream")
_limit = functools.partial(flag, "Limits")
KEY_VARIABLE = "AFFECTSCOPE_UPSTREAM_KEY"


@dataclasses.dataclass
class LimitOptions:
    body: Annotated[int | None, _limit("--max-body", "BYTES", "Else 2,000,000.", min=1)] = None
    batch: Annotated[int | None, _limit("--max-batch", "TEXTS", "Else 256.", min=1)] = None
    prompt: Annotated[
        int | None, _limit("--max-prompt", "CHARACTERS", "Also of a text. Else 100,000.", min=1)
    ] = None
    rate: Annotated[
        int | None, _limit("--rate", "N", "Requests a minute for a tenant. Else 1,200.", min=1)
    ] = None
    concurrency: Annotated[
        int | None,
        _limit("--concurrency", "N", "Replies at once. Else 8; proxied 256; shadowed 32.", min=1),
    ] = None
    queue: Annotated[int | None, _limit("--queue", "N", "Replies waiting. Else 32.", min=0)] = None


def serve(
    readers: ReaderOptions,
    limits: LimitOptions,
    private: PrivacyOptions,
    alerting: AlertOptions,
    host: Annotated[str, typer.Option(help="Any but loopback needs keys.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(help="0 takes a free one.", min=0, max=65535)] = 8000,
    keys: KeyFile = None,
    allow_host: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A Host to answer to. Repeatable.")
    ] = None,
    allow_origin: Annotated[
        list[str] | None, typer.Option(metavar="URL", help="An origin for CORS. Repeatable.")
    ] = None,
    upstream: Annotated[
        str | None, _upstream("--upstream", "URL", f"It writes. Its key goes in {KEY_VARIABLE}.")
    ] = None,
    upstream_model: Annotated[
        str | None, _upstream("--upstream-model", "NAME", "For requests that name none.")
    ] = None,
    upstream_timeout: Annotated[
        float, _upstream("--upstream-timeout", "SECONDS", "Of silence.", min=0.01)
    ] = 300.0,
    db: Annotated[
        str | None,
        flag(
            "Store",
            "--db",
            "URL",
            "Record to this SQLite file or postgresql:// URL, and serve /dashboard.",
            envvar="AFFECTSCOPE_DB",
        ),
    ] = None,
    policy: PolicyFile = None,
) -> None:
    """Serve the page and the HTTP API. Without --model or --upstream, only the text routes.

    Example: `affectscope serve --model HuggingFaceTB/SmolLM2-135M-Instruct --port 8000`
    """
    require_extra("server", "The server", "fastapi", "uvicorn", "prometheus_client")
    from affectscope.policy import load_policy
    from affectscope.server.app import create_app
    from affectscope.server.running import Running
    from affectscope.server.settings import Limits, Settings

    if keys and not keys.is_file():
        raise ConfigError(
            f"There is no {keys}. Make it with: affectscope keys add --keys {keys} NAME"
        )
    origins = [origin.lower().rstrip("/") for origin in allow_origin or ()]
    if not all(re.fullmatch(r"[a-z][\w+.-]*://[^/*\s]+", origin) for origin in origins):
        raise ConfigError("--allow-origin takes one origin, such as https://app.example.com.")
    if db is None and private != PrivacyOptions():
        raise ConfigError("The privacy flags have no effect here. Add --db.")
    settings = Settings(
        host=host,
        port=port,
        keys=keys or USUAL_FILE,
        allowed_hosts=allow_host or (),
        allowed_origins=origins,
        limits=Limits(**{k: v for k, v in dataclasses.asdict(limits).items() if v is not None}),
        policy=load_policy(policy),
        readers=readers.reader or ["text"],
        rules=readers.rules or (),
        classifier=readers.classifier,
        probes=readers.probe or (),
        lens=readers.lens,
        axes=readers.axes,
        model=readers.model,
        layer=readers.layer,
        batch_size=readers.batch_size,
        loading={"device": readers.device, "dtype": readers.dtype, "revision": readers.revision},
        upstream=upstream,
        upstream_model=upstream_model,
        upstream_key=os.environ.get(KEY_VARIABLE, "").strip(),
        upstream_timeout=upstream_timeout,
        db=db,
        privacy=private.privacy(),
        **alerting.settings(db),
    )
    app = create_app(settings)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a script's `&` has it ignored
    with contextlib.suppress(KeyboardInterrupt), Running(app).listening() as server:
        if settings.model:
            tell(f"Listening at {server.url}, and loading {settings.model}.")
            app.state.service.load_model()
        tell(f"Ready at {server.url}. Ctrl-C stops it.")
        if db:
            tell(f"The dashboard is at {server.url}/dashboard")
        # A signal that lands on another thread does not wake this one, so it looks now and then.
        while not server.ended.wait(0.2):
            pass
        raise AffectscopeError("The server stopped by itself. The lines above have the cause.")
