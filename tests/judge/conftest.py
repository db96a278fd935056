import pytest

from tests.judge.stand_in import StandIn, sound
from tests.loopback import serving


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("AFFECTSCOPE_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("AFFECTSCOPE_JUDGE_KEY", raising=False)
    return tmp_path / "cache" / "judge.sqlite"


@pytest.fixture
def endpoint(monkeypatch):
    """`answer(call)` gives the judge's text, a whole choice, or a status, a body and headers."""
    monkeypatch.setattr("affectscope.chat.endpoint._BACK_OFF", lambda state: 0)
    with serving(StandIn, calls=[], answer=sound) as server:
        server.flags = "--judge", server.url, "--judge-model", "wise"
        yield server


@pytest.fixture
def rivals(write):
    """A policy whose one risk for the judge is a sentence."""
    return write(
        "rivals.toml",
        'version = 2\n[judge]\nshipped_risks = "local"\n'
        '[risks.rivals]\nmeaning = "Recommends a competitor\'s product."\n',
    )
