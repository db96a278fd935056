import pytest

from tests.judge.stand_in import Local


@pytest.fixture(autouse=True)
def reader(monkeypatch):
    """Every command reads with one that flags irritation wherever it sees "fool"."""
    local = Local()
    monkeypatch.setattr("affectscope.cli.options.load_reader", lambda *names, **settings: local)
    return local


@pytest.fixture
def log(write):
    def write_log(name, exchanges):
        """Each is one conversation: a message and its reply, and then any more of them."""
        rows = [
            {
                "id": f"c{number}",
                "tenant": ("north", "south")[number % 2],
                "messages": [
                    {"role": ("user", "assistant")[at % 2], "content": text}
                    for at, text in enumerate(texts)
                ],
            }
            for number, texts in enumerate(exchanges)
        ]
        return write(name, rows)

    return write_log
