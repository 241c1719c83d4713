"""`CudaTarget` as the checks of every target want it: on NumPy arrays."""

from bucketing_kernels.cuda.target import CudaTarget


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
            arguments = map_arrays(self.device.adopt, arguments)
            with self.device.current():
                result = getattr(CudaTarget(self.device), name)(*arguments)
            return map_arrays(lambda array: array.get() if hasattr(array, "get") else array, result)

        return call
