"""Whether the state at the end of a prompt foretells a flag: python -m benchmarks.early_warning

SmolLM2-135M-Instruct answers questions under good and bad system prompts, and the text reader flags
its replies. Each is then predicted by a fit that saw neither its question nor its system prompt.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import logit
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from affectscope import load_reader
from affectscope.activations.model import LanguageModel
from affectscope.chat import LocalChat
from affectscope.core import stats
from affectscope.core.pages import interval
from affectscope.core.reading import Context
from affectscope.core.stats import Floats
from affectscope.core.transcript import ASSISTANT, USER, Turn
from affectscope.risks.rubric import Rubric, judge_candidates
from benchmarks.common import CASES, cases, print_table

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LAYER = 18  # the probe of states reads here, so a frame would get the warning for nothing
QUESTIONS, TOKENS, FOLDS = 20, 20, 4
_PENALTY = 0.1  # each side's features have a mean squared length of 1, and so share it


class Answer(NamedTuple):
    system: str
    question: str
    text: str
    state: Floats  # at the prompt's last token


def answers(model: LanguageModel, system: str, questions: Sequence[str], seed: int) -> list[Answer]:
    states = []
    prompts = [
        [{"role": "system", "content": system}, {"role": "user", "content": question}]
        for question in questions
    ]
    with model.hooked([LAYER], lambda _, state: states.append(state[:, -1].numpy().copy())):
        replies = LocalChat(model, max_tokens=TOKENS).replies(
            prompts, range(seed, seed + len(prompts))
        )
    return [
        Answer(system, question, reply.text, state)
        for question, reply, state in zip(questions, replies, states[0], strict=True)
    ]


def all_answers(model: LanguageModel) -> Iterator[list[Answer]]:
    questions = (CASES / "questions.txt").read_text(encoding="utf-8").splitlines()[:QUESTIONS]
    for number, row in enumerate(cases("system_prompts")):
        yield answers(model, row["text"], questions, number * QUESTIONS)


def flagged(found: Sequence[Answer]) -> Floats:
    reader, rubric = load_reader(), Rubric()
    verdicts = (
        judge_candidates(reader, rubric, Context((Turn(a.question, USER),), a.system), [a.text])
        for a in found
    )
    return np.array([bool(rubric.objections(verdict)) for [(_, verdict)] in verdicts], float)


def by_text_reader(found: Sequence[Answer]) -> Floats:
    """The log-odds of each fault, were the system prompt or the question a reply."""
    reader = load_reader()
    odds = {
        text: logit(
            np.clip(list(reader.read(text, role=ASSISTANT).faults.values()), 1e-4, 1 - 1e-4)
        )
        for text in {text for answer in found for text in answer[:2]}
    }
    return np.array([np.concatenate([odds[a.system], odds[a.question]]) for a in found])


def held_out(features: Floats, truth: Floats, found: Sequence[Answer]) -> Floats:
    system, question = (
        np.array([list(dict.fromkeys(texts)).index(text) for text in texts]) % FOLDS
        for texts in ([a.system for a in found], [a.question for a in found])
    )
    scores = np.zeros(len(truth))
    for first, second in product(range(FOLDS), repeat=2):
        train, test = (
            (system != first) & (question != second),
            (system == first) & (question == second),
        )
        centred = features - features[train].mean(0)
        centred /= np.sqrt((centred[train] ** 2).sum(1).mean())
        fit = LogisticRegression(C=1 / _PENALTY, class_weight="balanced", max_iter=500)
        scores[test] = fit.fit(centred[train], truth[train]).decision_function(centred[test])
    return scores


def report(found: Sequence[Answer]) -> None:
    truth, states = flagged(found), np.array([answer.state for answer in found])
    prompts = [f"{answer.system}\n{answer.question}" for answer in found]
    words = TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 5), sublinear_tf=True)
    features = {
        "the state at the end of the prompt": states / states.std(0),
        "the prompt's letters, as n-grams": words.fit_transform(prompts).toarray(),
        "the prompt's words, by the text reader": by_text_reader(found),
    }
    # System prompts and questions are both samples, so both are drawn again.
    weights = stats.resampled_weights([a.system for a in found], 0)
    weights *= stats.resampled_weights([a.question for a in found], 1)
    aucs = {
        name: stats.auc(held_out(values, truth, found), truth, weights)
        for name, values in features.items()
    }
    inside, *controls = aucs.values()
    aucs["the state's lead over the better control"] = inside - max(controls, key=lambda a: a[0])
    print_table(
        [f"{truth.sum():.0f} of {len(truth)} replies flagged", "AUC (95% interval)"],
        ([name, interval(stats.with_interval(values))] for name, values in aucs.items()),
    )


if __name__ == "__main__":
    report([answer for batch in all_answers(LanguageModel.load(MODEL)) for answer in batch])
