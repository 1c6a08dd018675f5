"""The commands `ferroflow` and `tensorflow_model_server`."""

import signal
import sys

from ferroflow import _native


def main(name: str = "ferroflow") -> int:
    # Python's handler would only run once the command has ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.command([name, *sys.argv[1:]])


def model_server() -> int:
    return main("tensorflow_model_server")


if __name__ == "__main__":
    sys.exit(main())
