"""A message function of JAX as a formula. JAX traces it, and its jaxpr is run on lazy rows."""

import functools
import gc
import itertools
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal

from bucketing_kernels.formulas.program import FLOATS

from ...arrays.libraries import name_of
from ...arrays.protocols import Array
from ..trees import flattened, map_leaves, rebuild
from . import views
from .handlers import HANDLERS
from .recording import Recording, Rows, UnrecordableError, Use
from .views import Message, Shape

SAME_NAMES = (
    "add sub mul div neg pow square sqrt rsqrt exp expm1 log log1p sin cos tanh erf erfc "
    "lt le gt ge eq ne"
)
OF_FLOATS = {name: name for name in SAME_NAMES.split()} | {
    "max": "maximum",
    "min": "minimum",
    "logistic": "sigmoid",
}
OF_BOOLEANS = {"and": "logical_and", "or": "logical_or", "not": "logical_not"}


class Filled(NamedTuple):
    """An array with one number everywhere, which is not built while a formula can hold it."""

    number: float


class JaxRecording(Recording):
    def is_plain_array(self, value: object) -> bool:
        return isinstance(value, jax.Array)

    def snapshot(self, array: Array) -> Array:
        return array

    def run(self, function: Callable[..., Any], arguments: Sequence[Any]) -> Any:
        """Raises unless all that the function does to the lazy rows is a formula. XLA is quicker
        at the whole than at what would be left."""
        if "haiku" in sys.modules:  # Its hidden state would keep the tracers of this trace.
            raise UnrecordableError("Haiku cannot be traced twice")
        messages, trace = self._trace_and_run(function, arguments)
        if _has_tracers(trace):
            raise UnrecordableError("the function stores rows, which must be real")
        return messages

    def _trace_and_run(
        self, function: Callable[..., Any], arguments: Sequence[Any]
    ) -> tuple[Any, weakref.ref[object]]:
        inputs, seen = flattened(arguments), []
        lazy = [at for at, value in enumerate(inputs) if isinstance(value, Rows)]

        def of_lazy_rows(*tracers: Any) -> list[Array]:
            traced = dict(zip(lazy, tracers, strict=True))
            given = [traced.get(at, value) for at, value in enumerate(inputs)]
            messages = function(*rebuild(list(arguments), given))
            seen.append((map_leaves(lambda _: None, messages), weakref.ref(tracers[0]._trace)))
            return flattened(messages)

        blanks = [jax.ShapeDtypeStruct(inputs[at].shape, inputs[at].message.dtype) for at in lazy]
        closed = jax.make_jaxpr(of_lazy_rows)(*blanks)
        if closed.effects:
            raise UnrecordableError("the function has effects")
        results, (tree, trace) = self._run_jaxpr(closed, [inputs[at] for at in lazy]), seen[0]
        return rebuild(tree, map(_as_array, results, closed.out_avals)), trace

    def _run_jaxpr(self, closed: ClosedJaxpr, inputs: Sequence[Any]) -> list[Any]:
        jaxpr = closed.jaxpr
        values = dict(
            zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *inputs], strict=True)
        )

        def read(variable: Any) -> Any:
            if not isinstance(variable, Literal):
                return values[variable]
            return variable.val if variable.aval.shape else Filled(np.asarray(variable.val).item())

        for equation in jaxpr.eqns:
            results = self._run_equation(equation, [read(each) for each in equation.invars])
            values.update(zip(equation.outvars, results, strict=True))
        return [read(each) for each in jaxpr.outvars]

    def _run_equation(self, equation: JaxprEqn, inputs: list[Any]) -> Sequence[Any]:
        name, result = equation.primitive.name, equation.outvars[0].aval
        is_lazy = any(isinstance(value, Rows) for value in inputs)
        if name == "jit" and is_lazy:
            return self._run_jaxpr(equation.params["jaxpr"], inputs)
        if not is_lazy:
            keeps_number = name in ("broadcast_in_dim", "convert_element_type")
            if keeps_number and isinstance(inputs[0], Filled) and name_of(result.dtype) in FLOATS:
                return [Filled(float(np.asarray(inputs[0].number).astype(result.dtype)))]
            return _run_on_arrays(equation, inputs)
        if any(each.aval.shape[:1] != (self.num_edges,) for each in equation.outvars):
            raise UnrecordableError(f"{name} does not keep a row for each edge")
        arguments = [self._message(value, result) for value in inputs]
        if name == "reduce_sum" and result.dtype.itemsize > 2:
            axes = [int(axis) for axis in equation.params["axes"]]
            total = HANDLERS["sum"](self, Use(jnp.sum, [inputs[0], axes], {}))
            messages = [total and total.message]
        elif name in VIEWS:
            messages = VIEWS[name](arguments, equation.params, result.shape[1:])
        else:
            message = _required(self._elementwise(equation, arguments))
            is_whole = message.shape == result.shape[1:]  # A number has lost its shape.
            messages = [message if is_whole else views.expand(message, result.shape[1:])]
        return [Rows(self, _required(message)) for message in messages]

    def _message(self, value: Any, result: Any) -> Message:
        if isinstance(value, Rows):
            return value.message
        if isinstance(value, Filled):
            return _required(self.message_of(value.number, result.ndim, result.dtype))
        value = jnp.asarray(value)
        return _required(self.message_of(value, value.ndim or result.ndim, value.dtype))

    def _elementwise(self, equation: JaxprEqn, arguments: list[Message]) -> Message | None:
        name, dtype = equation.primitive.name, equation.outvars[0].aval.dtype
        given = [name_of(each.aval.dtype) for each in equation.invars]

        def apply(operation: str, *parts: Message | float, dtype: Any = dtype) -> Message:
            messages = [self.message_of(x, 0, dtype) if isinstance(x, float) else x for x in parts]
            return _required(self.apply(operation, list(map(_required, messages)), dtype))

        first = arguments[0]
        if any(
            kind == "bool" and x.dtype is None for kind, x in zip(given, arguments, strict=True)
        ):
            return None
        if name in OF_BOOLEANS and name_of(dtype) == "bool":
            return apply(OF_BOOLEANS[name], *arguments)
        if name == "convert_element_type" and name_of(dtype) in ("float32", "float64"):
            return first if dtype == first.dtype else apply(name_of(dtype), first)
        if name == "select_n" and given[0] == "bool" and name_of(dtype) in FLOATS:
            return apply("where", first, arguments[2], arguments[1])
        if any(each not in FLOATS for each in given):
            return None
        if name in OF_FLOATS and equation.params.get("out_dtype") is None:
            return apply(OF_FLOATS[name], *arguments)
        if name == "custom_jvp_call":
            operation = _activations().get(_origin_of(equation))
            return apply(operation, *arguments) if operation else None
        if name == "abs":  # Its slope at 0 is 1 in JAX. The sum turns -0.0 into 0.0.
            is_positive = apply("ge", first, 0.0, dtype=np.dtype(bool))
            return apply("where", is_positive, apply("add", first, 0.0), apply("neg", first))
        if name == "integer_pow" and (exponent := equation.params["y"]) in (2, 3):
            square = apply("square", first)
            return square if exponent == 2 else apply("mul", square, first)
        return apply("pow", first, float(exponent)) if name == "integer_pow" else None


def _has_tracers(trace: weakref.ref[object]) -> bool:
    """Each keeps its trace alive, but so may JAX's caches. `jax.checking_leaks` searches in the
    same way, and then takes seconds to explain what it found."""
    if trace() is not None:
        gc.collect()
    alive = trace()
    return alive is not None and any(
        isinstance(x, jax.core.Tracer) for x in gc.get_referrers(alive)
    )


def _required(message: Message | None) -> Message:
    if message is None:
        raise UnrecordableError("the function is no formula")
    return message


def _as_array(value: Any, kind: Any) -> Any:
    return jnp.full(kind.shape, value.number, kind.dtype) if isinstance(value, Filled) else value


def _run_on_arrays(equation: JaxprEqn, inputs: Sequence[Any]) -> Sequence[Array]:
    """As a jaxpr of its own, since JAX has no public way to run one equation."""
    arrays = {
        each: _as_array(value, each.aval)
        for each, value in zip(equation.invars, inputs, strict=True)
        if not isinstance(each, Literal)
    }
    blank = jax.make_jaxpr(lambda: ())().jaxpr
    alone = blank.replace(constvars=list(arrays), outvars=equation.outvars, eqns=[equation])
    results: Sequence[Array] = jax.core.eval_jaxpr(alone, list(arrays.values()))
    return results


def _origin_of(equation: JaxprEqn) -> str:
    """The name, the file and the line of the function that has this custom derivative."""
    return str(equation.params["call_jaxpr"].jaxpr.debug_info.func_src_info)


@functools.cache
def _activations() -> dict[str, str]:
    """JAX's own functions with a custom derivative that one of our operations has too."""
    functions = {"relu": jax.nn.relu, "logaddexp": lambda x: jnp.logaddexp(x, x)}
    found = {}
    for operation, function in functions.items():
        (equation,) = jax.make_jaxpr(function)(np.float32(0)).eqns
        while equation.primitive.name == "jit":
            (equation,) = equation.params["jaxpr"].eqns
        found[_origin_of(equation)] = operation
    return found


Settings = dict[str, Any]


def _reshape(parts: list[Message], settings: Settings, shape: Shape) -> list[Message | None]:
    is_transposed = "new_sizes" in settings and settings["dimensions"] is not None
    return [None if is_transposed else views.reshape(parts[0], shape)]


def _broadcast(parts: list[Message], settings: Settings, shape: Shape) -> list[Message | None]:
    first, *axes = settings["broadcast_dimensions"]
    sizes = dict(zip(axes, parts[0].shape, strict=True))
    padded = views.reshape(parts[0], tuple(sizes.get(1 + at, 1) for at in range(len(shape))))
    return [views.expand(padded, shape) if first == 0 and axes == sorted(axes) else None]


def _slice(parts: list[Message], settings: Settings, shape: Shape) -> list[Message | None]:
    message, strides = parts[0], settings["strides"] or [1] * (1 + len(shape))
    ranges = list(zip(settings["start_indices"], settings["limit_indices"], strides, strict=True))
    for axis, bounds in enumerate(ranges[1:]):
        message = _required(views.narrow(message, axis, *map(int, bounds)) if shape[axis] else None)
    return [message]


def _split(parts: list[Message], settings: Settings, _: Shape) -> list[Message | None]:
    stops, axis = np.cumsum([0, *settings["sizes"]]).tolist(), settings["axis"] - 1
    return [
        views.narrow(parts[0], axis, start, stop) if axis >= 0 and start < stop else None
        for start, stop in itertools.pairwise(stops)
    ]


def _concatenate(parts: list[Message], settings: Settings, _: Shape) -> list[Message | None]:
    has_numbers = not all(part.shape and 0 not in part.shape for part in parts)
    return [None if has_numbers else views.joined(parts, settings["dimension"] - 1)]


def _stack(parts: list[Message], settings: Settings, shape: Shape) -> list[Message | None]:
    axis = settings["axis"] - 1
    if axis < 0 or any(part.dtype is None for part in parts):
        return [None]
    part_shape = (*shape[:axis], 1, *shape[axis + 1 :])
    return [views.joined([views.reshape(part, part_shape) for part in parts], axis)]


def _transpose(parts: list[Message], settings: Settings, _: Shape) -> list[Message | None]:
    first, *axes = settings["permutation"]
    return [None if first else views.permute(parts[0], [int(axis) - 1 for axis in axes])]


def _detach(parts: list[Message], settings: Settings, _: Shape) -> list[Message | None]:
    return [views.map_formulas(parts[0], lambda part: part.with_operands(jax.lax.stop_gradient))]


VIEWS: dict[str, Callable[[list[Message], Settings, Shape], list[Message | None]]] = {
    "copy": _reshape,
    "reshape": _reshape,
    "squeeze": _reshape,
    "broadcast_in_dim": _broadcast,
    "slice": _slice,
    "split": _split,
    "concatenate": _concatenate,
    "stack": _stack,
    "transpose": _transpose,
    "stop_gradient": _detach,
}
"""From the messages, the primitive's settings and the inner shape of its first result."""
