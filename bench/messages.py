"""`message=` beside the same function on gathered tensors, eager and compiled."""

from functools import partial

import torch
from torch.nn import functional

from bucketing import reducers

from .aggregating import Problem
from .compiled import compiled
from .measuring import in_turns

SIZES = ((10_000, 64), (1_000_000, 64))


def by_head(rows):
    return rows.view(rows.shape[0], 4, -1)


def gated_by_a_dot(rows, node_rows, _):
    score = (by_head(rows) * by_head(node_rows)).sum(-1, keepdim=True)
    return (by_head(rows) * (score / 4).sigmoid()).flatten(1)


MESSAGES = {
    "relu(x_j + e)": lambda rows, _, edge_rows: torch.relu(rows + edge_rows),
    "sigmoid(x_i + x_j) * x_j": lambda rows, node_rows, _: (node_rows + rows).sigmoid() * rows,
    "gelu(x_j - x_i)": lambda rows, node_rows, _: functional.gelu(rows - node_rows),
    "softplus(x_j) * sin(x_i)": lambda rows, node_rows, _: (
        functional.softplus(rows) * node_rows.sin()
    ),
    "x_j gated by a dot product": gated_by_a_dot,
}


def in_torch(message, x, edge_rows, src, dst):
    return torch.zeros_like(x).index_add_(0, dst, message(x[src], x[dst], edge_rows))


def step(call, inputs, upstream):
    return torch.autograd.grad(call(), inputs, upstream, allow_unused=True)


def run(options, device="cpu"):
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    for edges, features in SIZES:
        p = Problem("power law", edges, features, device)
        edge_rows = torch.randn(edges, features, device=device, requires_grad=True)
        for name, message in MESSAGES.items():
            if not options.wants(name, edges):
                continue
            rows = {"node_data": p.x, "edge_data": edge_rows, "message": message}
            plain = partial(in_torch, message, p.x, edge_rows, p.src, p.dst)
            calls = {"ours": p.ours(reducers.sum, **rows), "torch": plain}
            if edges > 10_000:
                calls["compiled torch"] = compiled(plain)
            torch.testing.assert_close(calls["ours"](), plain(), atol=1e-2, rtol=1e-3)
            steps = {
                who: partial(step, call, [p.x, edge_rows], p.upstream)
                for who, call in calls.items()
            }
            times = {"compiled torch": None} | in_turns(steps, wait)
            best = min(time for who, time in times.items() if who != "ours" and time)
            row = {"message": name, "edges": edges, "features": features}
            row |= {who: times[who] for who in ("ours", "torch", "compiled torch")}
            yield row | {"best peer / ours": best / times["ours"]}


def run_on_gpu(options):
    yield from run(options, "cuda")
