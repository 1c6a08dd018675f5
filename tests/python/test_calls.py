import pickle
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest

import ferroflow


def test_answers_are_tensorflows(colours, answers):
    inputs, expected = answers["colours"]["inputs"], answers["colours"]["outputs"]
    rgb = np.float32(inputs["rgb"])
    for outputs in (colours(rgb=rgb), colours(rgb), colours({"rgb": rgb}), colours(**inputs)):
        assert list(outputs) == ["colour", "confidence"]
        assert outputs["colour"].tolist() == [name.encode() for name in expected["colour"]]
        np.testing.assert_allclose(
            outputs["confidence"], np.float32(expected["confidence"]), 1e-5, strict=True
        )


def test_select_computes_only_some_outputs(toolbox, answers):
    rows = toolbox["lookup"].select("rows")
    rows.prepare()
    outputs = rows(**answers["lookup"]["inputs"])
    assert list(outputs) == ["rows"]
    np.testing.assert_allclose(outputs["rows"], answers["lookup"]["outputs"]["rows"])


def test_a_graph_def_is_cut_anywhere(double):
    assert not double.signatures
    call = double.function(feeds=["x:0"], fetches=["z:0", "y:0"])
    assert call(1) == call({"x:0": 1}) == call(**{"x:0": 1}) == {"z:0": -2, "y:0": 2}
    assert double.function(["x:0", "y:0"], "z:0")(np.ones(1), np.full(1, 5)) == {"z:0": -5}


def test_a_model_describes_itself(fixtures, colours):
    model = ferroflow.load(str(fixtures / "toolbox"), tags="serve")
    assert model.tags == ("serve",)
    assert list(model.signatures) == ["lookup", "odd_names", "wide"]
    assert "wide" in model.signatures and "tall" not in model.signatures
    assert "['lookup', 'odd_names', 'wide']" in repr(model)
    with pytest.raises(TypeError):
        model.signatures["wide"] = colours
    spec = colours.inputs["rgb"]
    assert (spec.name, spec.dtype, spec.shape) == ("rgb", np.float32, (None, 3))
    assert colours.outputs["colour"].dtype == object
    assert "(rgb: float32 [?, 3]) -> (colour: string [?], confidence: float32 [?])" in repr(colours)


def test_the_example_prints_its_colours(root, capsys):
    runpy.run_path(root / "examples/name_colours.py")
    assert [line.split()[-2] for line in capsys.readouterr().out.splitlines()] == ["orange", "blue", "white"]


def test_importing_leaves_numpy_for_the_first_call():
    subprocess.run(
        [sys.executable, "-c", "import sys, ferroflow; assert 'numpy' not in sys.modules"], check=True
    )


def check_raises(builtin, code, pattern, action):
    with pytest.raises(builtin, match=pattern) as caught:
        action()
    copy = pickle.loads(pickle.dumps(caught.value))  # As when it leaves a worker process.
    assert isinstance(copy, ferroflow.Error)
    assert (copy.code, str(copy)) == (code, str(caught.value))


def test_a_bad_model_is_refused_with_the_cause(root, fixtures, tmp_path):
    load, example = ferroflow.load, root / "examples/colours"
    check_raises(FileNotFoundError, "NotFound", "absent", lambda: load(tmp_path / "absent"))
    check_raises(KeyError, "NotFound", "train.*serve", lambda: load(example, tags=["train"]))
    check_raises(KeyError, "NotFound", '^there.*"x".*serving_default', lambda: load(example).signatures["x"])
    check_raises(ValueError, "InvalidArgument", "at least 1", lambda: load(example, threads=0))
    (tmp_path / "model.keras").write_bytes(b"PK\3\4")
    check_raises(ValueError, "InvalidArgument", "export", lambda: load(tmp_path / "model.keras"))
    cut = shutil.copytree(example, tmp_path / "cut") / "saved_model.pb"
    cut.write_bytes(cut.read_bytes()[:9000])
    check_raises(ValueError, "DataLoss", "truncated", lambda: load(cut))
    unsupported = load(fixtures / "unsupported.pbtxt").function("x:0", "third:0")
    check_raises(NotImplementedError, "Unimplemented", "(?s)Frobnicate.*Transmogrify", lambda: unsupported(1))


@pytest.mark.parametrize(
    ("args", "keywords", "pattern"),
    [
        ([], {"ids": [1]}, r"missing input scale: float32 \[\]"),
        ([], {"ids": [1], "scales": 1}, '"scales".*"ids", "scale"'),
        ([], {"ids": [1], "scale": 1, "more": 1}, '"more"'),
        ([{"ids": [1]}], {"ids": [1], "scale": 1}, "twice"),
        ([np.int32([1]), np.float32(1)], {}, "by name"),
        ([], {"ids": [1.5], "scale": 1}, '"ids": expected int32, got float64'),
        ([], {"ids": ["1"], "scale": 1}, '"ids": expected int32'),
        ([], {"ids": None, "scale": 1}, '"ids": expected int32'),
        ([], {"ids": [[1], [2, 3]], "scale": 1}, '"ids": expected an array of int32'),
        ([], {"ids": [2**32], "scale": 1}, "4294967296 is out of range for int32"),
        ([], {"ids": [123], "scale": 1}, "123.*100"),
        ([], {"ids": [1], "scale": [1, 2, 3]}, r'"scale" has shape \[3\] where the model declares \[\]'),
    ],
)
def test_a_bad_input_is_refused_with_what_would_be_valid(toolbox, args, keywords, pattern):
    check_raises(ValueError, "InvalidArgument", pattern, lambda: toolbox["lookup"](*args, **keywords))
