"""A peer under `torch.compile`, which would otherwise give up and run eagerly without an error."""

import torch


def compiled(function):
    """It discards all that was compiled before."""
    torch.compiler.reset()  # Past eight compilations of one piece of code, torch stops.
    return also_compiled(function)


def also_compiled(function):
    """A call raises if torch gives up on compiling."""
    torch._dynamo.config.fail_on_recompile_limit_hit = True

    run, counts = torch.compile(function), torch._dynamo.utils.counters["stats"]
    graphs_before = counts["unique_graphs"]

    def call(*arguments):
        result = run(*arguments)
        if counts["unique_graphs"] == graphs_before:
            raise RuntimeError("torch.compile ran a peer eagerly: see TORCH_LOGS=graph_breaks")
        return result

    return call
