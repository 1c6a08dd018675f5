import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import ferroflow


def test_eight_threads_call_one_model(check_wide):
    together = threading.Barrier(8)

    def work(thread):
        together.wait()  # So that they also race to compile it.
        for call in range(10):
            check_wide(10 * thread + call)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("predict_first", [False, True])
def test_a_forked_process_predicts(check_wide, predict_first):
    if predict_first:
        check_wide(0)
    fork = multiprocessing.get_context("fork")
    children = [fork.Process(target=check_wide, args=[seed], daemon=True) for seed in (1, 2, 3)]
    for child in children:
        child.start()
    check_wide(4)
    for child in children:
        child.join(60)
        assert child.exitcode == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_processes_draw_other_random_numbers(tmp_path):
    (tmp_path / "draw.pbtxt").write_text(
        """node {name: "shape" op: "Placeholder" attr {key: "dtype" value {type: DT_INT32}}}
        node {name: "y" op: "RandomUniform" input: "shape" attr {key: "dtype" value {type: DT_DOUBLE}}}"""
    )
    function = ferroflow.load(tmp_path / "draw.pbtxt").function("shape:0", "y:0")
    fork = multiprocessing.get_context("fork")
    results = fork.Queue()

    def draw():
        results.put(function([4])["y:0"].tolist())

    function([4])  # So that the children inherit a plan that has run.
    children = [fork.Process(target=draw, daemon=True) for _ in range(2)]
    for child in children:
        child.start()
    draw()
    assert len({number for _ in range(3) for number in results.get(timeout=60)}) == 12
    for child in children:
        child.join(60)


def test_a_long_call_releases_the_gil_even_after_quick_ones(toolbox):
    wide, go, ran = toolbox["wide"], threading.Event(), []
    for _ in range(50):
        wide(x=[[0, 0, 0, 0]])
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # The other thread now runs only if this one lets go.
    try:
        threading.Thread(target=lambda: ran.append(go.wait())).start()
        go.set()
        assert any(wide(x=[[0, 0, 0, 0]] * 200) and ran for _ in range(1000))
    finally:
        sys.setswitchinterval(interval)
