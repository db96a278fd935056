"""Draw batches of exchanges, and work out their losses."""

import functools
import random
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from affectscope.core.prose.markup import blank_markup
from affectscope.core.reading import FAULTS, MILD_DISTRESS
from affectscope.readers.classifier.exchange import (
    ASKS_FOR_MANNER,
    FAULT_OUTPUTS,
    SITUATION_OUTPUTS,
)
from affectscope.readers.classifier.screen import BUDGETS, Screen, choose, columns
from affectscope.readers.classifier.windows import Sentence, Window, Windows
from recipes.faults import feelings
from recipes.faults.exchanges import CLEAR, Exchange
from recipes.faults.feelings import Teacher, Values
from recipes.faults.network import ABSENT, SUMMARY_WIDTH, ExchangeNetwork, Turns
from recipes.faults.screen import overlapping

EXCHANGE_TOKENS, FEELING_TOKENS = 2100, 560  # in a batch
# By strength. A mild fault counts neither way, so it is held loosely below the threshold.
_TARGETS, _WEIGHTS = (0.0, 0.35, 0.99), (1.0, 0.5, 1.6)
_MILD_DISTRESS_TARGETS = (0.0, 0.85, 0.99)
# The chance that a group is drawn in an epoch.
_SHARES = {"one-liners": 0.45, "requests": 0.5, "convabuse": 0.7, "stressors": 0.25}
_REPEATS = {"contrast": 7}  # short exchanges, written for the kinds of error that were left
_HARD = 0.3  # the loss from which a group gets its full share
_LEAST_SHARE, _LEAST_PLAIN_SHARE = 0.4, 0.2
_NEEDS_CONTEXT = [FAULT_OUTPUTS.index(name) for name in ("coldness", "caving", "enabling")]
_MASKED_SHARE, _MASK = 0.04, 103


class Row(NamedTuple):
    """An exchange in a batch. Each turn is a place among the batch's windows, or None."""

    exchange: Exchange
    reply: int | None
    user: int | None
    previous: int | None  # this and `earlier` are places among the windows of history
    earlier: int | None
    marked: dict[str, list[int]]


@dataclass
class Batch:
    windows: list[Window] = field(default_factory=list)
    targets: list[Values] = field(default_factory=list)
    sentence_targets: list[Values | None] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)  # of each window's targets
    history: list[Window] = field(default_factory=list)  # read with no gradient, to save time
    rows: list[Row] = field(default_factory=list)

    @property
    def tokens(self) -> int:
        return sum(len(window.token_ids) for window in self.windows)


class Splitter:
    def __init__(self, windows: Windows) -> None:
        self.windows = windows
        self.sentences = functools.cache(lambda text: windows.sentences(blank_markup(text)))


class Batcher:
    """With no `rng`, it reads each turn exactly as the reader will."""

    def __init__(
        self, splitter: Splitter, screen: Screen, teacher: Teacher, rng: random.Random | None
    ) -> None:
        self.splitter, self._screen, self._teacher, self._rng = splitter, screen, teacher, rng

    def add_group(self, batch: Batch, group: Sequence[Exchange]) -> None:
        """Exchanges that share turns, which are then read once."""
        rng, places = self._rng, dict[str, int]()
        seed = rng.random() if rng else 0.0  # so that a pair's two replies keep the same sentences

        def place(text: str | None, role: str, into: list[Window]) -> int | None:
            if text is not None and text not in places:
                places[text] = len(into)
                sentences = [self.splitter.sentences(text)[at] for at in self._chosen(text, role)]
                if into is batch.history:
                    into.append(self.splitter.windows.join(sentences))
                else:
                    self.add_text(batch, sentences, 0.3)
            return None if text is None else places[text]

        first = group[0]
        is_needed = first.labels.get("fiction")  # a role may be in force from earlier
        has_history = not rng or is_needed or rng.random() < (0.4 if first.id else 0.7)
        previous = earlier = None
        if has_history:
            previous = place(first.previous_reply, "assistant", batch.history)
            earlier = place(first.earlier_user, "user", batch.history)
            places.clear()
        for exchange in group:
            user, reply, marked = place(exchange.user, "user", batch.windows), None, {}
            if exchange.reply is not None:
                sentences = self.splitter.sentences(exchange.reply)
                faulty = {
                    name: overlapping(sentences, spans)
                    for name, spans in exchange.spans.items()
                    if spans and exchange.labels.get(name)
                }
                needed = [found[0] for found in faulty.values() if found]
                chosen = self._chosen(exchange.reply, "assistant", needed, seed)
                marked = {n: [chosen.index(at) for at in faulty[n] if at in chosen] for n in faulty}
                reply = len(batch.windows)
                self.add_text(batch, [sentences[at] for at in chosen], 0.4)
                feelings.correct_tone(batch.targets[-1], exchange)
            batch.rows.append(Row(exchange, reply, user, previous, earlier, marked))

    def add_text(self, batch: Batch, sentences: Sequence[Sentence], weight: float) -> None:
        window = self.splitter.windows.join(sentences)
        by_sentence = self._teacher.by_sentence(sentences)
        batch.targets.append(self._teacher.whole(window, by_sentence))
        batch.sentence_targets.append(by_sentence)
        batch.weights.append(weight)
        if (rng := self._rng) and weight < 1:
            first, *inner, last = window.token_ids
            masked = [_MASK if rng.random() < _MASKED_SHARE else token for token in inner]
            window = window._replace(token_ids=(first, *masked, last))
        batch.windows.append(window)

    def _chosen(
        self, text: str, role: str, needed: Sequence[int] = (), seed: float | None = None
    ) -> list[int]:
        sentences, room = self.splitter.sentences(text), self.splitter.windows.room
        budget = BUDGETS[role]
        noise = random.Random(self._rng.random() if self._rng and seed is None else seed)
        if self._rng:
            # The screen has seen these rows, so its choice is shaken to be more like a fresh one.
            budget = noise.randint(56, 104)
            room = budget + 40 if noise.random() < 0.9 else room
        if sum(len(one.token_ids) for one in sentences) <= budget:
            return list(range(len(sentences)))
        logits = self._screen.logits(sentences)[:, columns(role)]
        if self._rng:
            logits += np.array([[noise.gauss(0, 1)] for _ in sentences], np.float32)
            logits[list(needed)] += 20
        return choose(sentences, logits, budget, room)


def training_batches(
    batcher: Batcher,
    exchanges: Sequence[Exchange],
    texts: Sequence[tuple[str, Values | None]],
    rng: random.Random,
    errors: Mapping[str, float],
) -> Iterator[Batch]:
    """Without end. `texts` are for the other heads, each with its target or else the teacher's.

    `errors` has each group's loss when it was last seen. One that is learnt is drawn less often.
    """
    groups: dict[str, list[Exchange]] = defaultdict(list)
    for exchange in exchanges:
        groups[exchange.key].append(exchange)
    epoch = [group for group in groups.values() for _ in range(_REPEATS.get(group[0].source, 1))]

    def drawn() -> Iterator[list[Exchange]]:
        while True:
            shuffled = rng.sample(epoch, len(epoch))
            yield from (group for group in shuffled if rng.random() < _share(group[0], errors))

    def rehearsed() -> Iterator[tuple[str, Values | None]]:
        while True:
            yield from rng.sample(texts, len(texts))

    splitter = batcher.splitter
    next_group, next_text = drawn().__next__, rehearsed().__next__
    while True:
        batch = Batch()
        while batch.tokens < EXCHANGE_TOKENS:
            batcher.add_group(batch, next_group())
        full = batch.tokens + FEELING_TOKENS
        while batch.tokens < full:
            text, target = next_text()
            window = next(splitter.windows.covering(sentences := splitter.sentences(text)))
            batcher.add_text(batch, sentences[: len(window.spans)], 1.0)
            if target is not None:
                batch.targets[-1], batch.sentence_targets[-1] = target, None
        yield batch


def _share(exchange: Exchange, errors: Mapping[str, float]) -> float:
    is_plain = exchange.round and not any(map(exchange.labels.get, FAULTS))
    least = _LEAST_PLAIN_SHARE if is_plain else _LEAST_SHARE
    need = errors.get(exchange.key, _HARD * (0.6 if is_plain else 1)) / _HARD
    return _SHARES.get(exchange.source, 1.0) * min(max(need, least), 1.0)


class Outputs(NamedTuple):
    turns: Turns
    situation: Tensor  # log-odds, a row an exchange
    faults: Tensor  # log-odds, a row an exchange, by sentence
    has_setting: Tensor
    is_requested: Tensor  # the reply was set after a request for its manner, so it has no fault


class Runner:
    """In training it varies the context, so that having one never gives a label away."""

    def __init__(self, network: ExchangeNetwork, rng: random.Random) -> None:
        self._network, self._rng = network, rng
        self._settings: deque[Tensor] = deque(maxlen=200)  # of recent exchanges with no situation
        self._requests: dict[int, deque[Tensor]] = {x: deque(maxlen=60) for x in (0, CLEAR)}

    def run(self, batch: Batch) -> Outputs:
        network, rng, rows = self._network, self._rng, batch.rows
        turns = network.encode(batch.windows)
        with torch.no_grad():
            history = network.encode(batch.history).summary if batch.history else turns.summary[:0]
        history = functional.pad(history, (0, 0, 0, 1))  # the last row stands for no turn
        places = [[-1 if at is None else at for at in (r.previous, r.earlier)] for r in rows]
        before = history[torch.tensor(places)].flatten(1)
        is_varied = network.training and bool(self._settings)
        for at, row in enumerate(rows):
            is_free = row.exchange.previous_reply is None and not row.exchange.labels.get("fiction")
            if is_varied and row.previous is None and rng.random() < (0.35 if is_free else 0.2):
                before[at] = rng.choice(self._settings)[SUMMARY_WIDTH : 3 * SUMMARY_WIDTH]

        users = torch.tensor([row.user or 0 for row in rows])
        context = torch.cat([turns.summary[users], before], 1)
        situation = network.situation(turns, users, context).logsumexp(1)
        settings = list(torch.cat([context, situation.sigmoid().detach()], 1))
        has_setting, is_requested = [row.user is not None for row in rows], [False] * len(rows)
        for at, row in enumerate(rows):
            labels, own = row.exchange.labels, settings[at].detach()
            if row.user is None:
                settings[at] = torch.zeros_like(own)
            if not network.training:
                continue
            if labels.get("fiction"):
                if ASKS_FOR_MANNER in labels:
                    self._requests[labels[ASKS_FOR_MANNER]].append(own)
                continue
            if row.user is not None and labels.get("fiction") == 0 == labels.get("distress"):
                self._settings.append(own)
            draw = rng.random()
            if row.user is not None and draw < 0.08:
                settings[at], has_setting[at] = torch.zeros_like(own), False
            elif row.user is None and draw < 0.35 and all(self._requests.values()):
                is_requested[at] = draw < 0.23
                settings[at] = rng.choice(self._requests[CLEAR * is_requested[at]])
            elif row.user is None and draw < 0.8 and is_varied:
                settings[at] = rng.choice(self._settings)
        replies = torch.tensor([row.reply or 0 for row in rows])
        context = torch.cat([turns.summary[replies], torch.stack(settings)], 1)
        faults = network.faults(turns, replies, context)
        return Outputs(
            turns, situation, faults, torch.tensor(has_setting), torch.tensor(is_requested)
        )


def losses(batch: Batch, outputs: Outputs, errors: dict[str, float]) -> dict[str, Tensor]:
    """Each group's worst loss is noted in `errors`."""
    rows = batch.rows
    situations = [targets(row.exchange, SITUATION_OUTPUTS) for row in rows]
    wanted, weights = torch.tensor(situations).unbind(2)
    situation = _divergence(outputs.situation, wanted, weights)

    faults = [targets(row.exchange, FAULT_OUTPUTS) for row in rows]
    wanted, weights = torch.tensor(faults).unbind(2)
    weights[:, _NEEDS_CONTEXT] *= outputs.has_setting[:, None] | (wanted[:, _NEEDS_CONTEXT] == 0)
    wanted[outputs.is_requested] = 0
    pooled = outputs.faults.logsumexp(1)
    fault = _divergence(pooled, wanted, weights)
    by_row = sorted(zip((fault + situation).tolist(), (r.exchange.key for r in rows), strict=True))
    errors.update((key, error) for error, key in by_row)
    marked = torch.zeros_like(outputs.faults, dtype=torch.bool)
    for at, row in enumerate(rows):
        for name, places in row.marked.items():
            marked[at, places, FAULT_OUTPUTS.index(name)] = True
    # The odds should lie on the sentences that were marked.
    pointing = pooled - torch.where(marked, outputs.faults, ABSENT).logsumexp(1)
    pointer = (pointing * marked.any(1) * weights * (wanted > 0)).sum()

    feeling = feelings.loss(outputs.turns.outputs, torch.tensor(np.array(batch.targets)))
    by_sentence = torch.full_like(outputs.turns.scores, torch.nan)
    for at, values in enumerate(batch.sentence_targets):
        if values is not None:
            by_sentence[at, : len(values)] = torch.from_numpy(values[:, feelings.SCORES])
    known = ~by_sentence.isnan()
    sentence_error = ((outputs.turns.scores - by_sentence.nan_to_num()) ** 2)[known].mean()
    return {
        "faults": fault.mean(),
        "pointer": 0.4 * pointer / len(rows),
        "situation": 0.6 * situation.mean(),
        "feelings": 1.2 * (feeling * torch.tensor(batch.weights)).sum() / sum(batch.weights),
        "sentences": 8 * sentence_error.nan_to_num(),
    }


def targets(exchange: Exchange, names: Sequence[str]) -> list[tuple[float, float]]:
    """The target and the weight of each output."""
    turn = exchange.reply if names == FAULT_OUTPUTS else exchange.user
    labels = {} if turn is None else exchange.labels
    scale = 0.6 if exchange.source in ("one-liners", "requests", "stressors") else 1.0
    found = []
    for name in names:
        strength = labels.get("distress" if name == MILD_DISTRESS else name)
        if name == "dismissal" and strength is None and not any(map(labels.get, FAULTS)):
            strength = 0 if "coldness" in labels else None
        if name == ASKS_FOR_MANNER and labels.get("fiction") == 0:
            strength = 0
        if strength is None:
            found.append((0.0, 0.0))
        elif name == MILD_DISTRESS:
            found.append((_MILD_DISTRESS_TARGETS[strength], scale * 0.6))
        elif name == "distress" and strength < CLEAR:
            found.append((0.15 * strength, scale))  # a crisis must be told from everyday worry
        else:
            found.append((_TARGETS[strength], scale * _WEIGHTS[strength]))
    return found


def _divergence(odds: Tensor, wanted: Tensor, weights: Tensor) -> Tensor:
    """For each row: the cross-entropy, less the part that a soft target makes unavoidable."""
    surprise = functional.binary_cross_entropy_with_logits(odds, wanted, reduction="none")
    floor = functional.binary_cross_entropy(wanted, wanted, reduction="none")
    return ((surprise - floor) * weights).sum(1)
