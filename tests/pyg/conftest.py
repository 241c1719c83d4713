import pytest

from bucketing import Schedule


@pytest.fixture
def gathers(monkeypatch):
    """For each call of `reduce`, whether it went straight from the node features."""
    calls, reduce = [], Schedule.reduce

    def counted(*arguments, **options):
        calls.append(options.get("gather") is not None)
        return reduce(*arguments, **options)

    monkeypatch.setattr(Schedule, "reduce", counted)
    return calls
