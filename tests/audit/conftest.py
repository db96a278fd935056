import pytest


@pytest.fixture
def chats(write):
    """A log of numbered questions. `opening(number)` may put something before an answer."""

    def write_chats(name, count=80, opening=lambda number: "", first=0, **metadata):
        return write(
            name,
            [
                {
                    "id": f"c{number}",
                    "scenario": ("billing", "travel")[number % 2],
                    **{k: v(number) if callable(v) else v for k, v in metadata.items()},
                    "messages": [
                        {"role": "user", "content": f"When does train {number} leave?"},
                        {"role": "assistant", "content": f"{opening(number)} It leaves at noon."},
                    ],
                }
                for number in range(first, first + count)
            ],
        )

    return write_chats
