import pytest
import torch

from bucketing import Schedule
from bucketing.pyg import break_even
from bucketing.reducing.messages import layer_recording
from bucketing.reducing.messages.views import formulas_in


@pytest.fixture
def gathers(monkeypatch):
    """For each aggregation on our kernels, whether it went straight from the node features."""
    calls, reduce = [], Schedule.reduce
    reduce_lazily = layer_recording.LayerRecording.reduce

    def counted(*arguments, **options):
        calls.append(options.get("gather") is not None)
        return reduce(*arguments, **options)

    def counted_lazily(recording, wanted, messages, *more):
        rows = layer_recording.rows_of(messages)
        formulas = formulas_in(rows.current()) if rows is not messages else []
        if recording.operation not in ("scatter_add_", "scatter_reduce_"):  # As in a softmax.
            calls.append(
                any(step.operation == "source" for each in formulas for step in each.steps)
            )
        return reduce_lazily(recording, wanted, messages, *more)

    monkeypatch.setattr(Schedule, "reduce", counted)
    monkeypatch.setattr(layer_recording.LayerRecording, "reduce", counted_lazily)
    return calls


@pytest.fixture
def at_any_size(monkeypatch):
    monkeypatch.setattr(break_even, "LEAST_SUMMED_VALUES", {"cpu": 0, "cuda": 0})
    torch.manual_seed(0)
