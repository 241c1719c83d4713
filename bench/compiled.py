"""A peer under `torch.compile`, which would otherwise give up and run eagerly without an error."""

import torch


def compiled(function):
    """It discards all that was compiled before. A call that was not compiled raises."""
    torch.compiler.reset()  # Past eight compilations of one piece of code, torch stops.
    torch._dynamo.config.fail_on_recompile_limit_hit = True

    @torch.compile
    def with_proof(*arguments):
        return function(*arguments), torch.compiler.is_compiling()

    def call(*arguments):
        result, was_compiled = with_proof(*arguments)
        if not was_compiled:
            raise RuntimeError("torch.compile ran a peer eagerly: see TORCH_LOGS=graph_breaks")
        return result

    return call
