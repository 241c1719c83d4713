"""`CudaTarget` as the checks of every target want it: on NumPy arrays."""

import operator

from bucketing.arrays.for_kernels import has_rows_apart
from bucketing.arrays.libraries import to_host
from bucketing_kernels.cuda.target import CudaTarget

from ... import stand_in


def map_arrays(convert, value):
    if isinstance(value, list | tuple):
        items = [map_arrays(convert, item) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    return convert(value) if getattr(value, "ndim", 0) else value


class ThroughHost:
    def __init__(self, device):
        self.device = device

    def __getattr__(self, name):
        def call(*arguments):
            result = self.run(name, map_arrays(self.adopt, arguments))
            return map_arrays(to_host, result)

        return call

    def adopt(self, array):
        return self.device.adopt(array, has_rows_apart(array))

    def run(self, name, arguments):
        with self.device.current():
            return getattr(CudaTarget(self.device), name)(*arguments)


class CountingCosts(ThroughHost):
    """On the stand-in."""

    costs = stand_in.Costs(0, 0, 0)

    def run(self, name, arguments):
        stand_in.take_log()
        result = super().run(name, arguments)
        self.costs = stand_in.Costs(*map(operator.add, self.costs, stand_in.take_costs()))
        return result

    def take_costs(self):
        """Of the calls since the last time, without the copies around them."""
        return vars(self).pop("costs", type(self).costs)
