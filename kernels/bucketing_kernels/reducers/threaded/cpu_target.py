"""The `Target` for host arrays, on Numba's kernels and generated ones."""

from . import evaluation, laying_out, user_loops


class CpuTarget:
    lay_out = staticmethod(laying_out.lay_out)
    lay_out_offsets = staticmethod(laying_out.lay_out_offsets)
    receivers = staticmethod(laying_out.receivers)
    in_slot_order = staticmethod(laying_out.in_slot_order)
    evaluate = staticmethod(evaluation.evaluate)
    run_loop = staticmethod(user_loops.run_loop)
    run_loop_gradient = staticmethod(user_loops.run_loop_gradient)
