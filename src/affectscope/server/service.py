"""What the routes share: readers, the engine, metrics and exchanges."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from fastapi import Depends, Request

from affectscope.chat.function import in_background
from affectscope.core.errors import ConfigError, require_extra
from affectscope.core.reading import Reader
from affectscope.readers.merging import MergedReader
from affectscope.readers.registry import layer_numbers, load_reader, with_judge, with_taught
from affectscope.risks.rubric import Rubric
from affectscope.server.generation.drafts import RemediatedEngine
from affectscope.server.generation.engine import Engine, ReplyRequest
from affectscope.server.generation.following import Follower
from affectscope.server.generation.replies import Replies
from affectscope.server.generation.responses import KnownResponses
from affectscope.server.generation.upstream import UpstreamEngine
from affectscope.server.metrics import Metrics
from affectscope.server.recording import Exchanges, Recorder, Storage
from affectscope.server.settings import Settings
from affectscope.server.traces import Traces
from affectscope.server.wire import ApiError

if TYPE_CHECKING:
    from affectscope.server.generation.host import Clamps, ModelHost

_INSIDE = ("lens", "probe")


class Service:
    """The text routes work as soon as it is made. The rest waits for `load_model`."""

    def __init__(self, settings: Settings) -> None:
        self.settings, self.metrics = settings, Metrics()
        self._names = list(dict.fromkeys(name.lower() for name in settings.readers))
        self._check()
        self.words = load_reader(
            [name for name in self._names if name not in _INSIDE] or "text",
            rules=settings.rules,
            classifier=settings.classifier,
        )
        parts = self.words.readers if isinstance(self.words, MergedReader) else []
        usual = with_judge(self.words, settings.judge, settings.policy)
        self.readers = {usual.name: usual}  # the usual first
        for one in (self.words, *parts):
            if one.name not in self.readers:
                self.readers[one.name] = with_taught(one, settings.policy)
        self.stopping = asyncio.Event()
        self.host: ModelHost | None = None
        self.ready = not settings.model
        self.exchanges = Exchanges(self.metrics.lost.inc)
        self._replies: Replies | None = None
        self.upstream = UpstreamEngine(settings, self._follower) if settings.upstream else None
        if self.upstream and not settings.model:
            self._write_with(self.upstream, usual)
        self.responses = KnownResponses()
        self.rubric = Rubric(settings.policy)
        self.storage = None if settings.db is None else Storage(settings.db, settings)
        self.recorder = self._record_to(self.storage) if self.storage else None
        self.traces = (
            Traces(self.recorder, settings.privacy, self.metrics) if self.recorder else None
        )

    @property
    def model_name(self) -> str | None:
        """A folder's path is no client's business."""
        model = self.settings.model
        return Path(model).resolve().name if model and Path(model).is_dir() else model

    @property
    def replies(self) -> Replies:
        self.check_ready()
        if self._replies is None:
            message = "This server has no model. Start it with --model or --upstream."
            raise ApiError(503, "no_model", message)
        return self._replies

    def check_ready(self) -> None:
        if not self.ready:
            raise ApiError(503, "loading", "The model is still loading.", {"Retry-After": "2"})

    def reader(self, name: str | None = None) -> Reader:
        if name in _INSIDE or (name is None and set(_INSIDE) & set(self._names)):
            self.check_ready()
        if name is not None and name not in self.readers:
            message = f"That reader is not loaded. Choose among {', '.join(self.readers)}."
            raise ApiError(422, "unknown_reader", message)
        return self.readers[name or next(iter(self.readers))]

    def load_model(self) -> None:
        """Slow, so call it once the server listens, and on another thread than the server's."""
        if not (settings := self.settings).model:
            return
        from affectscope.activations.model import LanguageModel
        from affectscope.probes.sources import load_probe, risks_probe, states_probe
        from affectscope.readers.registry import one_layer, readers_of_probes
        from affectscope.server.generation.host import Clamps, ModelHost
        from affectscope.server.generation.local import LocalEngine

        layer, size = one_layer(layer_numbers(settings.layer)), settings.batch_size
        model = LanguageModel.load(settings.model, **settings.loading)
        probes = [load_probe(path, model) for path in settings.probes]
        states = [probe for probe in probes if "mood" in probe.directions.readouts.values()]
        self.host = ModelHost(states[0] if states else states_probe(model, layer, size))
        found = readers_of_probes(
            probes if states else [self.host.probe, *probes],
            alone=set(self._names) <= set(_INSIDE),
            batch_size=size,
        )
        inside: dict[str, Reader] = {"probe": _merged("probe", found)}
        if "lens" in self._names:
            inside["lens"] = load_reader(
                "lens", model=model, lens=settings.lens, axes=settings.axes, batch_size=size
            )
        named = list(dict.fromkeys(inside.get(name, self.words) for name in self._names))
        usual = with_judge(_merged("+".join(self._names), named), settings.judge, settings.policy)
        inside = {name: with_taught(one, settings.policy) for name, one in inside.items()}
        self.readers = {usual.name: usual} | self.readers | inside
        engine = self.upstream or LocalEngine(self.host, self.words, self.model_name or model.name)
        clampable = [*probes, self.host.probe, *filter(None, [risks_probe(model)])]
        self._write_with(engine, usual, Clamps(settings.policy, clampable))
        self.ready = True

    def stop(self) -> None:
        """Ends the requests under way. Their replies are recorded as far as they were sent."""
        self.stopping.set()
        if self.recorder:
            self.recorder.hurry()

    async def close(self) -> None:
        # The exchanges come first, and the shared threads may all be waiting for a database.
        for part in (self.exchanges, self.traces, self.recorder, self.storage, self.host):
            if part is not None:
                await asyncio.wrap_future(in_background(part.close))
        if self._replies:
            await self._replies.engine.close()

    def _check(self) -> None:
        settings = self.settings
        if settings.model:
            require_extra("models", "Serving a model", "torch", "transformers")
        elif settings.probes or set(_INSIDE) & set(self._names):
            raise ConfigError("A lens or a probe reads inside a model. Add --model.")
        elif settings.layer or settings.batch_size or any(settings.loading.values()):
            raise ConfigError("The flags of a language model have no effect here. Add --model.")
        if (settings.lens or settings.axes) and "lens" not in self._names:
            raise ConfigError("--lens and --axes have no effect here. Add --reader lens.")
        if settings.upstream_model and not settings.upstream:
            raise ConfigError("--upstream-model has no effect here. Add --upstream.")
        if settings.policy.remediation.clamps and (settings.upstream or not settings.model):
            raise ConfigError(
                f"{settings.policy.source}: a clamp steers a model that writes here. "
                "Use --model without --upstream, or another action."
            )

    def _record_to(self, storage: Storage) -> Recorder:
        recorder = Recorder(storage, self.settings, self.reader, self.metrics)
        self.exchanges.listeners.append(recorder.record)
        self.exchanges.on_overflow.append(lambda exchange: recorder.miss(exchange.tenant))
        return recorder

    def _write_with(self, engine: Engine, reader: Reader, clamps: "Clamps | None" = None) -> None:
        writer = RemediatedEngine(
            engine,
            self.settings.policy,
            reader,
            self.words,
            self.metrics,
            self.settings.limits.prompt,
            clamps,
        )
        self._replies = Replies(writer, self.settings, self.metrics, self.exchanges)

    def _follower(self, request: ReplyRequest) -> Follower:
        said = sum(len(turn.text) for turn in request.conversation.turns)
        said += len(request.conversation.metadata.get("system", ""))
        if self.host is None or said > self.settings.limits.prompt:
            return Follower(request, self.words, None)
        from affectscope.server.generation.host import Shadow

        return Follower(request, self.words, Shadow(self.host))


def _merged(name: str, readers: list[Reader]) -> Reader:
    parts = [p for r in readers for p in (r.readers if isinstance(r, MergedReader) else [r])]
    return readers[0] if len(readers) == 1 else MergedReader(name, parts)


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Served = Annotated[Service, Depends(_service)]
