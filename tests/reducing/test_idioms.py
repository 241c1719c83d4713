"""A user's reducer gives what plain Python gives on a NumPy array, or an error."""

import math
import operator

import numpy as np
import pytest

from bucketing import reducer
from bucketing_kernels.reducers.threaded import user_loops

from .loops import host

NUMBERS = [0, 1, -1, 0.5, 1.5, 2.5, -2.5, 0.3, 7]


def arithmetic(m, form):
    """It never branches on a message, so it runs in lanes."""
    first, last, degree, count = m[0], m[-1], len(m), 0
    for message in m:
        count += message > 0
    if form == 0:
        return first**-1 + pow(last, -2)
    if form == 1:
        return first**-degree
    if form == 2:
        return first**2 + last**3 + first**0 + (-1) ** degree + (-1) ** -degree
    if form == 3:
        return first % last
    if form == 4:
        return first // last
    if form == 5:
        return first % 1.5 + last // -0.7 + -degree % 4 + -degree // 4
    if form == 6:
        return count / degree + count // 2 + count % 3 - count * count
    if form == 7:
        return first * (1000 >> degree) + last * (-1000 >> degree) + (degree << 3)
    if form == 8:
        return max(0, first) + min(last, 1) + ((first > 0) ^ (last > 0)) + abs(first)
    if form == 9:
        m[0], m[-1] = last, first
        return m[0] - 2 * m[::-1][0] + m[-100:100][0]
    if form == 10:
        first **= -1
        last %= 0.3
        return first + last
    return math.copysign(1, first) + math.hypot(first, last) + m[int(0.5 * degree)]


def branching(m, form):
    first, last = m[0], m[-1]
    if form == 0:
        return (first and last) or 3.0
    if form == 1:
        return 1.0 * (-1 < first < 1) + (not last)
    if form == 2:
        return divmod(first, last)[0]
    if form == 3:
        return divmod(first, 0.3)[1]
    if form == 4:
        return (
            round(first)
            + int(last)
            + math.floor(first)
            + math.ceil(last)
            + math.trunc(float(first))
        )
    if form == 5:
        for message in m:
            if message > 1:
                break
        else:
            return -7.0
        return message
    seen = 0
    for place, message in enumerate(m[:60]):
        seen |= (message > 0) << place
    return seen >> 3 & 255


def in_a_list(m):
    kept, total = [], 0.0
    for message in m:
        kept.append(message * message)
    for square in kept:
        total += square
    return total


def in_a_comprehension(m):
    doubled = [2 * message for message in m]
    return doubled[0] + doubled[-1]


def squares(m):
    for message in m:
        yield message * message


def from_a_generator(m):
    total = 0.0
    for square in squares(m):
        total += square
    return total


def overlapping(m):
    m[:] = m[::-1]
    return m[-1]


def with_numpy(m):
    m **= 2
    return np.median(m**-1)


def mailboxes(random, features):
    for degree in (1, 3, 70):
        yield random.choice(NUMBERS, (32 // features, degree, features)).astype(np.float32)
    awkward = [0, 1, -1, np.nan, np.inf, -np.inf]
    yield random.choice(awkward, (32 // features, 3, features)).astype(np.float32)


@np.errstate(all="ignore")
def assert_is_python(function, mailbox, to_array, *arguments):
    def run():
        return host(reducer(function).with_arguments(*arguments)(to_array(mailbox)))

    def in_python(dtype):
        return np.apply_along_axis(
            lambda m: float(function(m.astype(dtype), *arguments)), 1, mailbox
        )

    try:
        single, double = in_python(np.float32), in_python(np.float64)
    except (ValueError, OverflowError):
        with pytest.raises((ValueError, OverflowError)):
            run()
        return
    # Beside a Python float, NumPy computes in float32 and Numba in float64.
    found = run()
    expected = np.where(np.isclose(found, single, 1e-4, 1e-5, equal_nan=True), single, double)
    np.testing.assert_allclose(found, expected, 1e-4, 1e-5, err_msg=f"form {arguments}")


@pytest.fixture(params=["one feature", "lanes", pytest.param("cuda", marks=pytest.mark.gpu)])
def target(request):
    """The number of features, and what makes an array."""
    if request.param == "cuda":
        return 32, request.getfixturevalue("cupy").asarray
    return 1 if request.param == "one feature" else 32, np.asarray


@pytest.mark.parametrize(("function", "forms"), [(arithmetic, 12), (branching, 7)])
def test_what_every_target_compiles(function, forms, target, random):
    features, to_array = target
    for mailbox in mailboxes(random, features):
        for form in range(forms):
            assert_is_python(function, mailbox, to_array, form)


@pytest.mark.parametrize(
    ("function", "features"),
    [
        (in_a_list, 1),
        *(
            (each, 32)
            for each in (in_a_list, in_a_comprehension, from_a_generator, overlapping, with_numpy)
        ),
    ],
)
def test_what_only_the_cpu_compiles(function, features, random):
    for mailbox in mailboxes(random, features):
        assert_is_python(function, mailbox, np.asarray)


def test_arithmetic_does_run_in_lanes(monkeypatch):
    monkeypatch.setattr(user_loops, "_by_feature", None)
    monkeypatch.setattr(
        user_loops, "_kernel", user_loops._kernel.__wrapped__
    )  # Not from the cache.
    assert reducer(arithmetic).with_arguments(0)(np.zeros((1, 2, 32), np.float32))[0, 0] == np.inf


def raised_in_place(m):
    number = 2
    number **= -len(m)
    return number


def apply(function, one, other):
    return function(one, other)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda m: m[0] * pow(2, -len(m)), "make its base a float"),
        (lambda m: m[0] * operator.pow(2, len(m)), "make its base a float"),
        (raised_in_place, "make its base a float"),
        (lambda m: m[0] * apply(pow, 2, -len(m)), "call it by its name"),
        (lambda m: m[0] * apply(lambda a, b: a**b, 2, -len(m)), "make its base a float"),
        (lambda m: m[0] * len(range(len(m) / 2)), "cut to a whole number"),
    ],
)
def test_what_numba_would_get_wrong_is_refused(function, reason, target):
    features, to_array = target
    with pytest.raises(TypeError, match=reason):
        reducer(function)(to_array(np.ones((1, 3, features))))


def in_a_list_of_zeros(m):
    totals = [0] * 2
    totals[len(m) % 2] += m[0]
    return totals[1]


def added_in_place(m):
    m[1:] += m[:-1]
    return m[-1]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda m: m[0] * np.power(2, -len(m)), "make its base a float"),
        (lambda m: (m / 2 ** np.arange(len(m))).sum(), "make its base a float"),
        (lambda m: (m / (1 << np.arange(len(m)))).sum(), "could pass 64 bits"),
        (lambda m: m[0] * np.left_shift(1, len(m)), "could pass 64 bits"),
        (lambda m: sum(map(int, m)), "call it by its name"),
        (lambda m: m[0] in {0, 1, 2}, "cut to a whole number"),
        (in_a_list_of_zeros, "cut to a whole number"),
        (added_in_place, "could overlap"),
        (lambda m: np.add(m[1:], m[:-1], m[1:])[-1], "could overlap"),
    ],
)
def test_what_numba_would_get_wrong_on_the_cpu_is_refused(function, reason):
    with pytest.raises(TypeError, match=reason):
        reducer(function)(np.ones((1, 3)))


def halving(m):
    total = 0.0
    for place, message in enumerate(m):
        total += message / (1 << place)
    return total


def test_a_shift_past_64_bits_is_an_error(target):
    features, to_array = target
    assert host(reducer(halving)(to_array(np.ones((1, 3, features)))))[0, 0] == 1.75
    with pytest.raises(RuntimeError, match=r"degree 70.* 64 bits"):
        reducer(halving)(to_array(np.ones((1, 70, features))))


def last_change(m):
    for place in range(1, len(m)):
        change = m[place] - m[place - 1]
    return change


def test_a_variable_without_a_value_is_an_error(target):
    features, to_array = target
    assert host(reducer(last_change)(to_array(np.ones((1, 2, features)).cumsum(1))))[0, 0] == 1
    with pytest.raises(UnboundLocalError, match="change"):
        reducer(last_change)(to_array(np.ones((1, 1, features))))


def test_the_checks_cannot_vanish_silently(monkeypatch):
    from numba.core.rewrites import rewrite_registry

    passes = rewrite_registry.rewrites["before-inference"]
    others = [each for each in passes if not each.__module__.startswith("bucketing")]
    reducer(lambda m: m[0])(np.ones((1, 1)))  # Registers ours.
    monkeypatch.setitem(rewrite_registry.rewrites, "before-inference", others)
    with pytest.raises(TypeError, match="skips our checks"):
        reducer(lambda m: m[-1])(np.ones((1, 1)))


def test_other_numba_code_is_left_alone():
    import numba

    reducer(lambda m: m[0])(np.ones((1, 1)))
    assert numba.njit(lambda count: 3 << count)(63) == -(2**63)
