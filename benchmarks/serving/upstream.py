"""Runs TF Serving's own black-box tests, from a checkout of tensorflow/serving, against our binary."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

# The text test needs a name that TensorFlow 2.21 lacks, and `test_session` is the base class's helper.
LEFT_OUT = "TfLite or profiler or test_tf_text or test_session"
# The package on PyPI has only the protos, so the tests' helper is found in the checkout.
RUNNER = """
import sys, tensorflow_serving
tensorflow_serving.__path__.append(sys.argv[1])
import absl.flags, pytest, tensorflow as tf
absl.flags.FLAGS(["test"])
sys.exit(pytest.main(sys.argv[2:]))
"""


def report(binary: Path, checkout: Path) -> None:
    source = checkout.resolve() / "tensorflow_serving"
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder, "tf_serving/tensorflow_serving")
        (tree / "model_servers").mkdir(parents=True)
        (tree / "servables").symlink_to(source / "servables")
        # Upstream's servers listen on all interfaces.
        wrapper = tree / "model_servers/tensorflow_model_server"
        wrapper.write_text(
            '#!/bin/bash\nexec -a tensorflow_model_server "$FERROFLOW" "$@" --host=127.0.0.1\n'
        )
        wrapper.chmod(0o755)
        env = os.environ | {"TEST_SRCDIR": folder, "TEST_TMPDIR": folder, "FERROFLOW": str(binary.resolve())}
        tests = [source / "model_servers/tensorflow_model_server_test.py", "-k", f"not ({LEFT_OUT})"]
        options = ["-q", "--import-mode=importlib", "-p", "no:cacheprovider", "--disable-warnings"]
        command = [sys.executable, "-c", RUNNER, source, *tests, *options]
        subprocess.run(
            list(map(str, command)), env=env | {"TF_USE_LEGACY_KERAS": "1"}, cwd=folder, check=True
        )
