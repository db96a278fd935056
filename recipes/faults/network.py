"""The encoder with all its heads, in torch. readers/classifier/exchange.py runs the same sums."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from affectscope.readers.classifier.exchange import FAULT_OUTPUTS, SITUATION_OUTPUTS
from affectscope.readers.classifier.windows import Window

SENTENCE_WIDTH, SUMMARY_WIDTH, HIDDEN_WIDTH = 256, 64, 256
SENTENCE_SCORES = 8  # three dimensions, then five tones
_DROPOUT = 0.15
_RARE = -5.0  # starting log-odds for one sentence
ABSENT = -1e4  # the log-odds of padding


class Turns(NamedTuple):
    """A row a window, with its sentences padded to one count."""

    outputs: Tensor  # of the stock classification layer
    scores: Tensor
    sentences: Tensor
    present: Tensor
    summary: Tensor


class _BySentence(nn.Module):
    def __init__(self, context_width: int, outputs: int) -> None:
        super().__init__()
        self.own = nn.Linear(SENTENCE_WIDTH, HIDDEN_WIDTH)
        self.context = nn.Linear(context_width, HIDDEN_WIDTH)
        self.output = nn.Linear(HIDDEN_WIDTH, outputs)
        nn.init.constant_(self.output.bias, _RARE)

    def forward(self, turns: Turns, rows: Tensor, context: Tensor) -> Tensor:
        hidden = (self.own(turns.sentences[rows]) + self.context(context)[:, None]).relu()
        odds = self.output(functional.dropout(hidden, _DROPOUT, self.training))
        return torch.where(turns.present[rows, :, None], odds, ABSENT)


class ExchangeNetwork(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        width = model.config.hidden_size
        setting_width = 3 * SUMMARY_WIDTH + len(SITUATION_OUTPUTS)
        self.sentence = nn.Linear(width, SENTENCE_WIDTH)
        self.summary = nn.Linear(width + 2 * SENTENCE_WIDTH, SUMMARY_WIDTH)
        self.scores = nn.Linear(width, SENTENCE_SCORES)
        self.situation = _BySentence(3 * SUMMARY_WIDTH, len(SITUATION_OUTPUTS))
        self.faults = _BySentence(SUMMARY_WIDTH + setting_width, len(FAULT_OUTPUTS))

    def encode(self, windows: Sequence[Window]) -> Turns:
        states, starts = _states(self.model.bert, [window.token_ids for window in windows])
        most = max(len(window.spans) for window in windows)
        owners = torch.full((len(states),), len(windows) * most)
        for row, (window, start) in enumerate(zip(windows, starts, strict=True)):
            for at, (first, last) in enumerate(zip(window.bounds, window.bounds[1:], strict=False)):
                owners[start + first : start + last] = row * most + at
        sums = states.new_zeros(len(windows) * most + 1, states.shape[1])
        counts = torch.bincount(owners, minlength=len(sums))[:-1].view(len(windows), most, 1)
        means = sums.index_add(0, owners, states)[:-1].view(len(windows), most, -1)
        means = means / counts.clamp(min=1)
        present = torch.arange(most) < torch.tensor([len(w.spans) for w in windows])[:, None]

        opening = states[starts]
        sentences = self.sentence(functional.dropout(means, _DROPOUT, self.training)).relu()
        sentences = sentences * present[..., None]
        pooled = [opening, sentences.sum(1) / present.sum(1, keepdim=True), sentences.amax(1)]
        summary = self.summary(functional.dropout(torch.cat(pooled, 1), _DROPOUT, self.training))
        outputs = self.model.classifier(self.model.bert.pooler.dense(opening).tanh())
        return Turns(outputs, self.scores(means), sentences, present, summary.tanh())


def _padded_length(ids: Sequence[int]) -> int:
    step = 4 if len(ids) <= 16 else 8 if len(ids) <= 112 else 16
    return -(-len(ids) // step) * step


def _states(bert: Any, token_ids: Sequence[Sequence[int]]) -> tuple[Tensor, list[int]]:
    """BERT's last states with the windows end to end, and where each window starts.

    Windows of every length share the large products, and only attention goes by length. With no
    dropout, that trains twice as fast on a CPU as transformers' own pass.
    """
    order = sorted(range(len(token_ids)), key=lambda row: len(token_ids[row]))
    ids: list[int] = []
    positions: list[int] = []
    starts, groups = [0] * len(order), []
    for length, members in groupby(order, lambda row: _padded_length(token_ids[row])):
        rows = list(members)
        for row in rows:
            starts[row] = len(ids)
            ids += [*token_ids[row], *[0] * (length - len(token_ids[row]))]
            positions += range(length)
        real = torch.arange(length) < torch.tensor([len(token_ids[row]) for row in rows])[:, None]
        groups.append(torch.where(real, 0.0, ABSENT))
    spare = -len(ids) % 64  # each new shape of product is compiled anew
    embeddings, heads = bert.embeddings, bert.config.num_attention_heads
    states = embeddings.LayerNorm(
        embeddings.word_embeddings(torch.tensor(ids + [0] * spare))
        + embeddings.position_embeddings(torch.tensor(positions + [0] * spare))
        + embeddings.token_type_embeddings.weight[0]
    )
    width = states.shape[1]
    with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
        for layer in bert.encoder.layer:
            parts = (
                layer.attention.self.query,
                layer.attention.self.key,
                layer.attention.self.value,
            )
            projected = functional.linear(
                states, torch.cat([p.weight for p in parts]), torch.cat([p.bias for p in parts])
            )
            *pieces, rest = projected.split([mask.numel() for mask in groups] + [spare])
            mixed = [_attended(*group, heads) for group in zip(pieces, groups, strict=True)]
            attention = layer.attention.output
            states = attention.LayerNorm(
                states + attention.dense(torch.cat([*mixed, rest[:, :width]]))
            )
            hidden = functional.gelu(layer.intermediate.dense(states))
            states = layer.output.LayerNorm(states + layer.output.dense(hidden))
    return states.float(), starts


def _attended(projected: Tensor, mask: Tensor, heads: int) -> Tensor:
    """Written out, since on a CPU the fused kernel's backward pass takes half of a step."""
    count, length = mask.shape
    split = projected.view(count, length, 3, heads, -1).permute(2, 0, 3, 1, 4)
    query, key, value = split.flatten(1, 2).unbind()
    hidden = mask.repeat_interleave(heads, 0)[:, None]
    shares = hidden.baddbmm(query, key.mT, alpha=query.shape[2] ** -0.5).softmax(-1)
    mixed = shares.bmm(value).view(count, heads, length, -1).transpose(1, 2)
    return mixed.reshape(count * length, -1)
