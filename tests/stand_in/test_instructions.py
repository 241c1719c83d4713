"""The stand-in's instructions against NumPy, on awkward values. A GPU must pass these too."""

import itertools

import numpy as np
import pytest

pytestmark = pytest.mark.gpu

FLOATS = [0.0, -0.0, 1, -1, 0.5, 1.5, -2.5, 3.7, 1e-20, -1e20, 80, np.inf, -np.inf, np.nan]
COMPARISONS = {
    "a < b": np.less,
    "a <= b": np.less_equal,
    "a == b": np.equal,
    "a != b": np.not_equal,
    "!(a > b)": lambda a, b: ~(a > b),
    "a > b ? a : 7": lambda a, b: np.where(a > b, a, 7),
}
EXACT = {
    "a + b": np.add,
    "a - b": np.subtract,
    "a * b": np.multiply,
    "a / b": np.divide,
    "fmin(a, b)": np.fmin,
    "fmax(a, b)": np.fmax,
    "copysign(a, b)": np.copysign,
    "sqrt(fabs(a))": lambda a, b: np.sqrt(abs(a)),
    "rint(a)": lambda a, b: np.rint(a),
    "floor(a)": lambda a, b: np.floor(a),
    "ceil(a)": lambda a, b: np.ceil(a),
    "trunc(a)": lambda a, b: np.trunc(a),
}
LIBRARY = {
    "exp(a)": lambda a, b: np.exp(a),
    "log(a)": lambda a, b: np.log(a),
    "tanh(a)": lambda a, b: np.tanh(a),
    "sin(a)": lambda a, b: np.sin(a),
    "pow(a, b)": np.power,
}


def evaluate(cupy, expressions, values):
    """Each expression's results on all pairs of values, and NumPy's."""
    a, b = np.array(list(itertools.product(values, values)), values.dtype).T.copy()
    outputs = ", ".join(f"T out{place}" for place in range(len(expressions)))
    body = "".join(f"out{place} = {text};" for place, text in enumerate(expressions))
    results = cupy.ElementwiseKernel("T a, T b", outputs, body)(cupy.asarray(a), cupy.asarray(b))
    for (text, function), result in zip(expressions.items(), results, strict=True):
        with np.errstate(all="ignore"):
            yield text, result.get(), np.array(function(a, b)).astype(values.dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats(cupy, dtype):
    values, limits = np.array(FLOATS, dtype), np.finfo(dtype)
    for text, found, expected in evaluate(cupy, COMPARISONS | EXACT | LIBRARY, values):
        # CuPy has float32 flush what is below its smallest normal number.
        tolerance = 8 * limits.eps if text in LIBRARY else 0
        np.testing.assert_allclose(found, expected, tolerance, limits.tiny, err_msg=text)


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.int64, np.uint32, np.uint64])
def test_integers(cupy, dtype, random):
    limits = np.iinfo(dtype)
    values = [0, 1, 2, 31, 63, limits.min + 1, limits.max]
    values = np.array(values + random.integers(limits.min, limits.max, 9, dtype).tolist(), dtype)
    unsigned = f"u{values.itemsize}"
    expressions = COMPARISONS | {
        "(size_t)a * b - b": lambda a, b: a * b - b,
        "a % (b | 1)": lambda a, b: np.fmod(a, b | 1),
        "a / (b | 1)": lambda a, b: (a - np.fmod(a, b | 1)) // (b | 1),
        "a / 7": lambda a, b: (a - np.fmod(a, 7)) // 7,
        "a >> (b & 15)": lambda a, b: a >> (b & 15),
        "(size_t)a << (b & 15)": lambda a, b: a << (b & 15),
        "(a ^ ~b) & (a | 12)": lambda a, b: (a ^ ~b) & (a | 12),
        "(signed char)a": lambda a, b: a.astype(np.int8),
        "(T)(float)(a / 4)": lambda a, b: ((a - np.fmod(a, 4)) // 4).astype(np.float32),
        "__popcll(a & 0x7ff0)": lambda a, b: np.bitwise_count(a.view(unsigned) & 0x7FF0),
        "__clzll(a)": lambda a, b: [64 - (item % 2**64).bit_length() for item in a.tolist()],
    }
    for text, found, expected in evaluate(cupy, expressions, values):
        np.testing.assert_array_equal(found, expected, text)


def test_float32_flushes_subnormal_numbers(cupy):
    for dtype, is_kept in ((np.float32, False), (np.float64, True)):
        tiny = np.finfo(dtype).tiny
        assert (cupy.full(1, tiny, dtype) * dtype(0.5)).item() == is_kept * float(tiny) / 2


WARPS = r"""
extern "C" __global__ void exchange(int* out) {
  const int lane = threadIdx.x % 32, value = threadIdx.x;
  out += 6 * threadIdx.x;
  out[0] = __shfl_up_sync(~0u, value, 3, 8);
  out[1] = __shfl_down_sync(~0u, value, 3, 16);
  out[2] = __shfl_xor_sync(~0u, value, 5);
  out[3] = __shfl_sync(~0u, value, lane + 1, 4);
  int steps = 0;
  for (int number = lane + 1; number != 1; ++steps)
    number = number % 2 ? 3 * number + 1 : number / 2;
  out[4] = __ballot_sync(~0u, steps % 2);
  out[5] = lane < 8 ? __ballot_sync(0xffu, lane % 2) : __shfl_sync(~0xffu, value, 31);
}
"""


def test_warps_that_diverge_and_exchange(cupy):
    def steps(number):
        return 0 if number == 1 else 1 + steps(3 * number + 1 if number % 2 else number // 2)

    out, thread = cupy.empty((64, 6), np.uint32), np.arange(64)
    cupy.RawKernel(WARPS, "exchange")((1,), (64,), (out,))
    expected = [
        np.where(thread % 8 >= 3, thread - 3, thread),
        np.where(thread % 16 < 13, thread + 3, thread),
        thread ^ 5,
        thread // 4 * 4 + (thread + 1) % 4,
        np.full(64, sum(steps(lane + 1) % 2 << lane for lane in range(32))),
        np.where(thread % 32 < 8, 0xAA, thread | 31),
    ]
    np.testing.assert_array_equal(out.get().T, expected)
