import signal

import pytest

import ferroflow


@pytest.fixture
def count(fixtures):
    return ferroflow.load(fixtures / "count.pbtxt").function("step:0", "count:0")


def test_a_timeout_ends_an_endless_loop_and_leaves_the_function_usable(count):
    limited = count.with_timeout(0.05)
    with pytest.raises(TimeoutError, match="still running after 50ms") as caught:
        limited(0)
    assert caught.value.code == "DeadlineExceeded"
    assert count(4)["count:0"] == 12


def test_ctrl_c_ends_an_endless_loop(count):
    count.prepare()
    handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            count(0)
    finally:
        signal.signal(signal.SIGALRM, handler)
    assert count(3)["count:0"] == 12


@pytest.mark.parametrize("seconds", [-1, float("nan")])
def test_an_impossible_timeout_is_refused(count, seconds):
    with pytest.raises(ferroflow.InvalidArgumentError, match="timeout"):
        count.with_timeout(seconds)
