"""The `Target` for host arrays, on Numba's kernels."""

from collections.abc import Sequence

from ...ordering import Floats, Numbers
from ..contract import KEPT_COUNTS, Kept, Kind, Messages, Reduced, Statistic
from . import backward, laying_out, softmax, user_loops
from .folds import FOLDS, fold
from .order_statistics import select
from .sharing import aligned_empty, new_result, node_degrees


class CpuTarget:
    lay_out = staticmethod(laying_out.lay_out)
    lay_out_offsets = staticmethod(laying_out.lay_out_offsets)
    receivers = staticmethod(laying_out.receivers)
    in_slot_order = staticmethod(laying_out.in_slot_order)
    reduce_backward = staticmethod(backward.reduce_backward)
    softmax_backward = staticmethod(softmax.softmax_backward)
    softmax = staticmethod(softmax.softmax)
    run_loop = staticmethod(user_loops.run_loop)
    run_loop_gradient = staticmethod(user_loops.run_loop_gradient)

    def reduce(
        self,
        statistics: Sequence[Statistic],
        messages: Messages[Numbers],
        num_nodes: int,
        fill: float,
        keeps: bool,
    ) -> Reduced[Numbers]:
        values, degrees = messages.values, node_degrees(messages.layout, num_nodes)
        if messages.weights is not None:
            weights = laying_out.rows_in_slot_order(messages.weights, messages.layout.edges)
            messages = messages._replace(weights=weights)
        reduced: Reduced[Numbers] = Reduced([], [], degrees)
        fold_results: dict[Kind, Floats] = {}
        fold_kept: dict[Kind, Kept[Numbers]] = {}
        for statistic in statistics:
            result = new_result(degrees, values, fill)
            edge_planes, mark_planes = KEPT_COUNTS[statistic.kind] if keeps else (0, 0)
            kept = Kept(
                aligned_empty((edge_planes, *result.shape), degrees.dtype),
                aligned_empty((mark_planes, *result.shape), values.dtype),
            )
            reduced.results.append(result)
            reduced.kept.append(kept)
            if statistic.kind not in FOLDS:
                select(statistic, messages, result, kept)
                continue
            if statistic.kind in fold_results:  # One pass writes each kind once.
                fold(messages, fold_results, fold_kept)
                fold_results, fold_kept = {}, {}
            fold_results[statistic.kind] = result
            if keeps:
                fold_kept[statistic.kind] = kept
        if fold_results:
            fold(messages, fold_results, fold_kept)
        return reduced
