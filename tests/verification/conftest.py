import pytest


@pytest.fixture
def unaimed(monkeypatch):
    """As in a graph that is too large or too rugged for the search to reach its conditions."""
    monkeypatch.setattr("irfront.verification.trials.aimed_feeds", lambda *_: ())
