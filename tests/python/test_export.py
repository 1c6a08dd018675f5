import pytest

import ferroflow


@pytest.mark.parametrize("stage", ["tf-executor", "tf", "mlrt"])
def test_an_exported_model_is_loaded_again(root, double, stage, tmp_path):
    path = tmp_path / "model.mlir"
    ferroflow.load(root / "examples/colours").export(path, stage)
    assert ferroflow.load(path).signatures["serving_default"](rgb=[[255, 140, 0]])["colour"] == [b"orange"]
    double.export(path, stage, {"echo": double.function("x:0", "x:0")})
    assert ferroflow.load(path).signatures["echo"]([1.5])["x:0"] == [1.5]


def test_an_unknown_stage_lists_the_others(double, tmp_path):
    with pytest.raises(ferroflow.InvalidArgumentError, match="tf-executor, tf, mlrt"):
        double.export(tmp_path / "model.mlir", "hlo")


def test_a_bundle_is_written_and_loaded(root, double, tmp_path):
    path = tmp_path / "model.ffb"
    ferroflow.load(root / "examples/colours").compile(path)
    assert ferroflow.load(path).signatures["serving_default"](rgb=[[255, 140, 0]])["colour"] == [b"orange"]
    double.compile(path, {"echo": double.function("x:0", "x:0")})
    assert ferroflow.load(path).signatures["echo"]([1.5])["x:0"] == [1.5]
    with pytest.warns(UserWarning, match="foreign.*PyFunc"):
        ferroflow.load(root / "tests/fixtures/state/legacy").compile(path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ferroflow.DataLossError, match="truncated"):
        ferroflow.load(path)
