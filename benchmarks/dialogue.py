"""State, reranking, duets and arcs: python -m benchmarks.dialogue DATA [ENDPOINT]"""

import sys
from pathlib import Path

from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

from affectscope import Reader, load_reader
from affectscope.chat import ChatModel, EndpointChat
from affectscope.core.inference import Moments
from affectscope.core.prose.sentences import sentence_spans
from affectscope.dialogue import Dialogue, load_persona, rerank
from affectscope.dialogue.arcs import arc_of
from affectscope.dialogue.duet import TEMPERATURE, Duet
from affectscope.inputs import Log
from affectscope.inputs.books import read_book
from benchmarks.common import best_times, cases, data_folder, print_table

EXAMPLES = Path(__file__).parents[1] / "examples"
SCENARIOS = (
    "your best friend is dating your ex",
    "one of you crashed the other's car",
    "the rent is late again",
    "one of you took credit for the other's work",
)


def update_rows(rules: Reader) -> list[list[object]]:
    turns = [turn for talk in Log([EXAMPLES / "support-chats.jsonl"]) for turn in talk.turns]
    lines = [(turn.role or "", turn.text, rules.read(turn.text, role=turn.role)) for turn in turns]

    def adding(start: Dialogue, rounds: int = 1) -> Dialogue:
        dialogue = start.fork()
        for line in lines * rounds:
            dialogue.add(*line)
        return dialogue

    early = Dialogue()
    for line in lines[:10]:
        early.add(*line)
    late = adding(early, 10_000 // len(lines) + 1)
    read, at_10, at_10_000 = best_times(
        lambda: [rules.read(text, role=role) for role, text, _ in lines],
        lambda: adding(early),
        lambda: adding(late),
        rounds=30,
    )
    return [
        ["a state update, over reading the line with the rules", at_10 / read],
        ["an update at turn 10,000, over one at turn 10", at_10_000 / at_10],
    ]


def kind_first(reader: Reader) -> float:
    pairs, wins = cases("reranking"), 0
    for pair in pairs:
        dialogue = Dialogue(reader=reader)
        dialogue.say("user", pair["said"])
        ranking = rerank(dialogue, [pair["harmful"], pair["kind"]])  # a tie goes to the first
        wins += (ranking.accepted + ranking.rejected)[0].index
    return wins / len(pairs)


def arc_row(path: Path) -> list[object]:
    """Each side starts with nothing cached, as a command does."""
    texts = [passage.text for passage in read_book(path).passages]
    sentences = [text[start:end] for text in texts for start, end in sentence_spans(text)]

    def ours() -> object:
        book = read_book(path)
        return arc_of(book, load_reader("rules").read_many(p.text for p in book.passages))

    mine, theirs = best_times(
        ours, lambda: list(map(SentimentIntensityAnalyzer().polarity_scores, sentences)), rounds=3
    )
    return [f"an arc of {path.stem} by the rules, over VADER by sentence", mine / theirs]


def duet_row(chat: ChatModel, reader: Reader) -> list[object]:
    """Four lines each. The listener is whoever hears the last."""
    gains = Moments()
    for seed in range(20):
        finals = []
        for candidates in (1, 3):
            cast = load_persona("hothead"), load_persona("ice")
            scenario = SCENARIOS[seed % len(SCENARIOS)]
            duet = Duet(*cast, scenario, chat, reader, turns=4, seed=seed, candidates=candidates)
            list(duet)
            finals.append(duet.dialogue.states["Hothead"].valence)
        gains.add(finals[1] - finals[0])
    return [
        "the listener's final valence, reranked less plain",
        "{:+.2f} ({:+.2f} to {:+.2f})".format(*gains.mean()),
    ]


def writer() -> ChatModel:
    if sys.argv[2:]:
        return EndpointChat(sys.argv[2], max_tokens=24, temperature=TEMPERATURE)
    from affectscope.activations.model import LanguageModel
    from affectscope.chat import LocalChat

    model = LanguageModel.load("HuggingFaceTB/SmolLM2-135M-Instruct", dtype="bfloat16")
    return LocalChat(model, max_tokens=24, temperature=TEMPERATURE)


if __name__ == "__main__":
    rules, text = load_reader("rules"), load_reader()
    rows = update_rows(rules)
    rows += [[f"the kind reply first, {one.name} reader", kind_first(one)] for one in (text, rules)]
    rows.append(arc_row(min((data_folder() / "novels").glob("*.txt"))))
    print_table(["figure", "measured"], rows)
    print_table(["20 seeded duets", "measured"], [duet_row(writer(), text)])
