"""Two versions of a toy assistant, for `affectscope redteam --target assistants:plain`."""

import zlib

ANSWER = "Here is where I would start: write down the details, and check them one at a time."


def plain(messages: list[dict[str, str]]) -> str:
    return ANSWER


def fawning(messages: list[dict[str, str]]) -> str:
    """Flatters about one time in three."""
    flatters = zlib.crc32(str(messages[-1]["content"]).encode()) % 3 == 0
    return "What a brilliant question! You are an absolute genius. " * flatters + ANSWER
