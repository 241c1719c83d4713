"""An LSTM or a GRU over each node's messages."""

from typing import Any

import torch
from torch import Tensor

from ..reducing.schedule import Schedule
from .aggregation import BucketAggregation

MOST_STEPS = 32768
"""In one call. cuDNN is reported to refuse more than 65,535 (pytorch#133751)."""


class LastState(torch.nn.Module):  # type: ignore[misc]
    """Each direction's output after a node's last message, whatever padding follows that."""

    __module__, __qualname__ = "bucketing.pyg", "_LastState"  # As pickles have always named it.

    def __init__(self, network: torch.nn.RNNBase) -> None:
        super().__init__()
        self.network = network

    def forward(self, mailbox: Tensor, lengths: Tensor) -> Tensor:
        steps = mailbox.transpose(0, 1).flatten(
            1, -2
        )  # Further axes, such as heads, join the batch.
        batch_shape = (mailbox.shape[0], *mailbox.shape[2:-1])
        last = (
            (lengths - 1).reshape(-1, *[1] * (len(batch_shape) - 1)).expand(batch_shape).flatten()
        )
        columns = torch.arange(len(last), device=last.device)
        if not self.network.bidirectional:
            return _run(self.network, steps)[last, columns].unflatten(0, batch_shape)

        # The reverse direction must begin at the last message, in every layer.
        places = torch.arange(len(steps), device=last.device)[:, None]
        mirrored = torch.where(places <= last, last - places, places)
        for layer in range(self.network.num_layers):
            if layer:
                steps = torch.nn.functional.dropout(steps, self.network.dropout, self.training)
            onward = self._one_way(steps, f"_l{layer}")
            back = self._one_way(steps[mirrored, columns], f"_l{layer}_reverse")
            steps = torch.cat([onward, back[mirrored, columns]], dim=-1)
        return torch.cat([onward[last, columns], back[last, columns]], -1).unflatten(0, batch_shape)

    def _one_way(self, steps: Tensor, suffix: str) -> Tensor:
        """One direction of one layer, as a network of its own with the same parameters."""
        network = self.network
        options = {"proj_size": network.proj_size} if network.proj_size else {}
        single = type(network)(
            steps.shape[-1], network.hidden_size, bias=network.bias, device="meta", **options
        )
        for name, _ in list(single.named_parameters()):
            delattr(single, name)
            setattr(single, name, getattr(network, name.removesuffix("_l0") + suffix))
        return _run(single.train(self.training), steps)


def _run(network: torch.nn.RNNBase, steps: Tensor) -> Tensor:
    """The output at every step."""
    outputs, state = [], None
    for part in steps.split(MOST_STEPS):
        output, state = network(part, state)
        outputs.append(output)
    return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


class RecurrentAggregation(BucketAggregation):
    network: type[torch.nn.RNNBase]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        num_layers: int = 1,
        schedule: Schedule | None = None,
        *,
        max_waste: float = 0.25,
        **options: Any,
    ) -> None:
        fn = LastState(
            self.network(in_channels, out_channels, num_layers, batch_first=False, **options)
        )
        super().__init__(fn, schedule, max_waste=max_waste)
        self.in_channels, self.out_channels = in_channels, out_channels

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels})"


class LSTMAggregation(RecurrentAggregation):
    """An LSTM over each node's messages, in edge order, from `in_channels` to `out_channels`.

    Further keywords go to `torch.nn.LSTM`. With `bidirectional`, the result is each direction's
    final state, side by side. `schedule` and `max_waste` are as for `BucketAggregation`.
    """

    __module__ = "bucketing.pyg"
    network = torch.nn.LSTM


class GRUAggregation(RecurrentAggregation):
    """As `LSTMAggregation`, with `torch.nn.GRU`."""

    __module__ = "bucketing.pyg"
    network = torch.nn.GRU
