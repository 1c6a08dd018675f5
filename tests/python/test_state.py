import pytest

import ferroflow


def test_variables_are_saved_and_restored(root, tmp_path):
    model = ferroflow.load(root / "tests/fixtures/state/shop")
    increment = model.signatures["increment"]
    assert increment()["y"] == 1
    model.save_variables(tmp_path / "one")
    assert increment()["y"] == 2
    model.restore_variables(tmp_path / "one")
    assert increment()["y"] == 2
    with pytest.raises(ferroflow.NotFoundError, match="index is missing"):
        model.restore_variables(tmp_path / "two")


def test_folders_must_be_allowed(root, tmp_path):
    def run(op, **allowed):
        model = ferroflow.load(root / "tests/fixtures/state/files.pb", **allowed)
        return model.function(["path", "other"], op)(str(tmp_path / "note"), "hello")[op]

    with pytest.raises(PermissionError, match="allow_write"):
        run("write", allow_read=tmp_path)
    run("write", allow_write=tmp_path)
    with pytest.raises(PermissionError, match="allow_read"):
        run("read")
    assert run("read", allow_read=[str(tmp_path)]) == b"hello"
