"""From a plan to machine code. It takes hundredths of a second, so nothing is kept on disk."""

import ctypes
import functools
import platform
from collections.abc import Callable

from llvmlite import binding, ir

from ..formulas.operations import OPERATIONS
from ..formulas.plan import ITEM_BYTES, Plan
from . import functions
from .loops import KernelWriter

KERNELS_KEPT = 256
"""The code of those that were used longest ago is freed."""
WIDEST_STRIP_BYTES = 256
FEWEST_FEATURES = 16  # Fewer take as long.
FUNCTION_COST = 25  # In instructions.
MOST_INSTRUCTIONS = 1200
"""In the loop over the edges. A longer formula takes narrower strips, which compile sooner."""


@functools.cache
def _features() -> binding.FeatureMap:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    return binding.get_host_cpu_features()


@functools.cache
def has_float16() -> bool:
    """On an x86 without the conversions, LLVM would call a library that is not there."""
    return platform.machine().lower() not in ("x86_64", "amd64") or bool(_features().get("f16c"))


class Function:
    """It owns its machine code, and releases the GIL."""

    def __init__(self, module: ir.Module) -> None:
        features, target = _features().flatten(), binding.Target.from_default_triple()
        machine = target.create_target_machine(binding.get_host_cpu_name(), features, jit=True)
        module.triple = binding.get_process_triple()
        parsed = binding.parse_assembly(str(module), binding.create_context())
        self._engine = binding.create_mcjit_compiler(parsed, machine)
        self._engine.finalize_object()
        self.address: int = self._engine.get_function_address(module.functions[0].name)
        self.call: Callable[[int], None] = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self.address)


class CompiledKernel:
    def __init__(self, plan: Plan) -> None:
        self.slot_work = max(plan.features, FEWEST_FEATURES) * max(_cost(plan) // 8, 1)
        """The time for an edge, in values of a plain sum."""
        self._writer = functools.partial(KernelWriter, plan, _most_lanes(plan), self.slot_work)
        writer = self._writer()
        self.walk, self.chunk_bytes = Function(writer.walk()), writer.chunk_bytes

    @functools.cached_property
    def merge_hubs(self) -> Function:
        return Function(self._writer().merge_hubs())


compiled = functools.lru_cache(KERNELS_KEPT)(CompiledKernel)


def _cost(plan: Plan) -> int:
    """About how many instructions one value of a message takes."""
    names = [step.operation for step in (*plan.kernel.read.steps, *plan.kernel.merge.steps)]
    spellings = [OPERATIONS[name].llvm for name in names if name in OPERATIONS]
    weights = {"power": 6, "sin": 2, "cos": 2, "erfc": 2, "tanh": 2}
    calls = sum(weights.get(name, 1) for name in spellings if hasattr(functions, name))
    return len(plan.strides) + len(spellings) + FUNCTION_COST * calls


def _most_lanes(plan: Plan) -> int:
    """As many as leave half of the registers free, since wide strips visit an edge less often."""
    kernel, features = plan.kernel, _features()
    register = 64 if features.get("avx512f") else 32 if features.get("avx") else 16
    room = 1024 if register == 64 else 256
    item = max(ITEM_BYTES.get(table.dtype, 4) for table in (*kernel.maps, *kernel.folds))
    strip = WIDEST_STRIP_BYTES
    while strip > register and (
        (strip > 64 and strip * len(kernel.state_dtypes) > room)
        or strip // register * _cost(plan) > MOST_INSTRUCTIONS
    ):
        strip //= 2
    return strip // max(item, 4)
