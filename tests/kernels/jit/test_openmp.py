"""Kernels for tensors run on torch's OpenMP threads."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from bucketing import Schedule, degree_bucketing, reducers
from bucketing.backends import on_threads_of
from bucketing_kernels.jit.threads import run_tasks

from ...processes import run_code

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere we use our own threads")


@pytest.fixture
def three_threads(threads):
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    threads(3)
    yield
    torch.set_num_threads(before)


def on_each_thread(like, work, count=3):
    """`work()` once on each of `count` threads."""
    all_there = threading.Barrier(count, timeout=60)

    def task(_):
        all_there.wait()
        return work()

    return on_threads_of(like, run_tasks, task, range(count))


def is_in_our_pool():
    return threading.current_thread().name.startswith("bucketing")


def test_only_calls_on_tensors_take_torchs_threads_and_only_if_it_has_about_as_many(
    three_threads, threads
):
    assert sum(on_each_thread(torch.ones(1), is_in_our_pool)) == 0
    assert sum(on_each_thread(np.ones(1), is_in_our_pool)) == 2
    for count in (2, 7):
        threads(count)
        assert sum(on_each_thread(torch.ones(1), is_in_our_pool, count)) == count - 1


@pytest.mark.parametrize("fails_on_caller", [False, True])
def test_an_error_reaches_the_caller_and_torch_goes_on(three_threads, fails_on_caller):
    caller = threading.get_ident()

    def work():
        return 1 / ((threading.get_ident() == caller) != fails_on_caller)

    with pytest.raises(ZeroDivisionError):
        on_each_thread(torch.ones(1), work)
    assert torch.ones(10**6).sum() == 10**6
    assert len(set(on_each_thread(torch.ones(1), threading.get_ident))) == 3


def test_calls_from_several_threads_give_the_same_bits(three_threads, random):
    dst, src = random.integers(5000, size=(2, 600_000))
    x = random.normal(size=(5000, 16)).astype(np.float32)

    def work(convert):
        sums = Schedule(convert(dst)).reduce(reducers.sum, convert(x), gather=convert(src))
        return sums, degree_bucketing(None, convert(dst)).mids

    expected = work(np.asarray)
    with ThreadPoolExecutor(3) as executor:
        for results in executor.map(work, [torch.from_numpy] * 6):
            assert all(map(np.array_equal, results, expected))


@pytest.mark.parametrize("before_the_fork", ["import bucketing", "pass"])
def test_a_forked_child_does_not_wait_for_its_parents_threads(before_the_fork):
    code = f"""
        import os, signal, numpy, torch
        {before_the_fork}
        torch.set_num_threads(2)
        torch.ones(10**6).sum()
        if os.fork() == 0:
            signal.alarm(200)
            import bucketing
            bucketing.set_num_threads(2)
            keys = torch.from_numpy(numpy.arange(10**6) // 4)
            print(bucketing.degree_bucketing(None, keys).degrees.tolist(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_code(code) == "[4]"


def test_torch_works_on_both_sides_of_a_fork_after_we_started_its_threads():
    code = """
        import os, signal, numpy, torch, bucketing
        torch.set_num_threads(2)
        bucketing.set_num_threads(2)
        bucketing.degree_bucketing(None, torch.from_numpy(numpy.arange(10**6) // 4))
        for generation in range(2):
            if os.fork():
                os.wait()
                break
            signal.alarm(200)
        print(int(torch.ones(10**6).sum()), torch.get_num_threads(), flush=True)
        os._exit(0)
    """
    assert run_code(code).splitlines() == ["1000000 2"] * 3


def test_an_interrupt_at_any_moment_leaves_the_team_whole():
    code = """
        import signal, threading, torch, bucketing
        from bucketing.backends import on_threads_of
        from bucketing_kernels.jit.threads import run_tasks
        torch.set_num_threads(2)
        bucketing.set_num_threads(2)
        like = torch.ones(1)
        run = lambda task: on_threads_of(like, run_tasks, task, [-1, -2])
        run(abs)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        interrupts = 0
        for microseconds in range(1, 300):
            try:
                signal.setitimer(signal.ITIMER_REAL, microseconds / 1e6)
                for _ in range(10_000):
                    assert run(abs) == [1, 2]
            except KeyboardInterrupt:
                interrupts += 1
        both_there = threading.Barrier(2, timeout=60)
        print(interrupts, sorted(run(lambda _: both_there.wait())))
    """
    assert run_code(code) == "299 [0, 1]"
