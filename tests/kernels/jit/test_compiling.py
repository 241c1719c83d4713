from ...processes import run_code


def test_ctrl_c_is_always_a_keyboard_interrupt():
    code = """
        import signal, numpy, bucketing
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        random, raised = numpy.random.default_rng(0), set()
        for keys in (random.integers(40_000, size=400_000), random.integers(2**60, size=60_000)):
            bucketing.degree_bucketing(None, keys)
            for attempt in range(100):
                try:
                    signal.setitimer(signal.ITIMER_REAL, 0.0005 + attempt * 4e-5)
                    for _ in range(10_000):
                        bucketing.degree_bucketing(None, keys)
                except BaseException as error:
                    raised.add(type(error).__name__)
        print(*raised)
    """
    assert run_code(code) == "KeyboardInterrupt"
