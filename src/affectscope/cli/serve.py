import contextlib
import dataclasses
import functools
import os
import re
import signal
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from affectscope.cli.alert_options import AlertOptions
from affectscope.cli.console import tell
from affectscope.cli.judge_options import LiveJudgeOptions
from affectscope.cli.keys import USUAL_FILE, KeyFile
from affectscope.cli.options import CorrectionFiles, PolicyFile, ReaderOptions, RiskFiles, flag
from affectscope.cli.store_options import PrivacyOptions
from affectscope.core.errors import AffectscopeError, ConfigError, require_extra

_upstream = functools.partial(flag, "Upstream")
_limit = functools.partial(flag, "Limits")
KEY_VARIABLE = "AFFECTSCOPE_UPSTREAM_KEY"
_SECONDS_TO_STOP = 8  # Docker kills a process after ten


@dataclasses.dataclass
class LimitOptions:
    body: Annotated[
        int | None,
        _limit(
            "--max-body",
            "BYTES",
            "Refuse a larger request. The default is 2,000,000, but 64,000,000 for what goes to "
            "an upstream, and 20 MiB for traces.",
            min=1,
        ),
    ] = None
    batch: Annotated[
        int | None,
        _limit(
            "--max-batch", "TEXTS", "Refuse more texts in a request. The default is 256.", min=1
        ),
    ] = None
    prompt: Annotated[
        int | None,
        _limit(
            "--max-prompt",
            "CHARACTERS",
            "Refuse a longer prompt or text. The default is 100,000, and no limit for a prompt "
            "that goes to an upstream.",
            min=1,
        ),
    ] = None
    rate: Annotated[
        int | None,
        _limit(
            "--rate",
            "N",
            "Allow each tenant this many requests a minute. The default is 1,200.",
            min=1,
        ),
    ] = None
    concurrency: Annotated[
        int | None,
        _limit(
            "--concurrency",
            "N",
            "Write this many replies at once. The default is 8 with --model, 256 with "
            "--upstream, and 32 with both.",
            min=1,
        ),
    ] = None
    queue: Annotated[
        int | None,
        _limit(
            "--queue", "N", "Let this many more replies wait their turn. The default is 32.", min=0
        ),
    ] = None
    backlog: Annotated[
        int | None,
        _limit(
            "--max-backlog",
            "BYTES",
            "Keep this much traffic on disk while the database is down. The default is "
            "500,000,000, and 0 keeps none.",
            min=0,
        ),
    ] = None


def serve(
    readers: ReaderOptions,
    judge: LiveJudgeOptions,
    limits: LimitOptions,
    private: PrivacyOptions,
    alerting: AlertOptions,
    host: Annotated[
        str, typer.Option(help="Listen on this address. Any but loopback needs keys.")
    ] = "127.0.0.1",
    port: Annotated[
        int, typer.Option(help="Listen on this port. Give 0 for any free one.", min=0, max=65535)
    ] = 8000,
    keys: KeyFile = None,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Also answer requests for this host name. Repeatable."),
    ] = None,
    allow_origin: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", help="Let pages from this origin call the API. Repeatable."),
    ] = None,
    upstream: Annotated[
        str | None,
        _upstream(
            "--upstream",
            "URL",
            f"Pass chats on to this OpenAI-compatible server. Put its key in {KEY_VARIABLE}.",
        ),
    ] = None,
    upstream_model: Annotated[
        str | None,
        _upstream("--upstream-model", "NAME", "Ask for this model where a request names none."),
    ] = None,
    upstream_timeout: Annotated[
        float,
        _upstream(
            "--upstream-timeout",
            "SECONDS",
            "Give up once the upstream is silent this long.",
            min=0.01,
        ),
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
    backlog_folder: Annotated[
        Path | None,
        flag(
            "Store",
            "--backlog",
            "FOLDER",
            "Keep traffic here while the database is down. By default it waits beside a SQLite "
            "file, or else under ~/.local/state/affectscope.",
            envvar="AFFECTSCOPE_BACKLOG",
            file_okay=False,
        ),
    ] = None,
    policy: PolicyFile = None,
    risk_files: RiskFiles = None,
    corrections: CorrectionFiles = None,
) -> None:
    """Serve the live page and the HTTP API. To serve chat too, give --model or --upstream.

    Example: `affectscope serve --model HuggingFaceTB/SmolLM2-135M-Instruct --port 8000`
    """
    require_extra(
        "server", "The server", "fastapi", "uvicorn", "prometheus_client", "opentelemetry.proto"
    )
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
    # A judge is sent masked text under --mask, whether or not anything is recorded.
    if db is None and private != PrivacyOptions(mask=private.mask and bool(judge.judge)):
        raise ConfigError("The privacy flags have no effect here. Add --db.")
    if db is None and limits.backlog is not None:
        raise ConfigError("--max-backlog has no effect here. Add --db.")
    bounds = dataclasses.asdict(limits) | {
        "traces": limits.body,
        "relayed_body": limits.body,
        "relayed_prompt": limits.prompt,
    }
    settings = Settings(
        host=host,
        port=port,
        keys=keys or USUAL_FILE,
        allowed_hosts=allow_host or (),
        allowed_origins=origins,
        policy=load_policy(policy, corrections, risk_files=risk_files),
        limits=Limits(**{k: v for k, v in bounds.items() if v is not None}),
        readers=readers.reader or ["text"],
        rules=readers.rules or (),
        classifier=readers.classifier,
        probes=readers.probe or (),
        lens=readers.lens,
        axes=readers.axes,
        judge=judge.load(private.privacy(), live=True),
        model=readers.model,
        layer=readers.layer,
        batch_size=readers.batch_size,
        loading={"device": readers.device, "dtype": readers.dtype, "revision": readers.revision},
        upstream=upstream,
        upstream_model=upstream_model,
        upstream_key=os.environ.get(KEY_VARIABLE, "").strip(),
        upstream_timeout=upstream_timeout,
        db=db,
        backlog=backlog_folder,
        privacy=private.privacy(),
        **alerting.settings(db),
    )
    with _stopping_on_signals(), Running(app := create_app(settings)).listening() as server:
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


@contextlib.contextmanager
def _stopping_on_signals() -> Iterator[None]:
    """Ctrl-C and SIGTERM end the process in time, even if a thread is stuck on a database."""

    def stop(number: int, frame: object) -> None:
        code = 0 if number == signal.SIGINT else 128 + number
        last_resort = threading.Timer(_SECONDS_TO_STOP, os._exit, [code])
        last_resort.daemon = True
        last_resort.start()
        raise SystemExit(code)

    # A script's `&` has SIGINT ignored, so it needs a handler as well.
    usual = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)
