"""Measures `ferroflow serve`: its cost, its swaps, its stopping, its limits, and upstream's tests of it."""

import argparse
from pathlib import Path

import cases
from serving import cost, limits, swaps, upstream


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, default=Path(__file__).parents[1] / "target/release/ferroflow")
    commands = parser.add_subparsers(required=True)

    command = commands.add_parser("cost", help=cost.__doc__)
    command.add_argument("zoo", type=Path)
    command.add_argument(
        "requests", nargs="*", default=["wide_deep:small", "dlrm:small"], metavar="MODEL:REQUEST"
    )
    command.set_defaults(run=lambda args: cost.report(args.binary, args.zoo, args.requests))

    for name, report, count in [("swaps", swaps.report_swaps, 500), ("stops", swaps.report_stops, 20)]:
        command = commands.add_parser(name, help=f"Requests during {name}.")
        command.add_argument(
            "case", type=lambda path: cases.Case.read(Path(path)), help="one folder of the zoo"
        )
        command.add_argument("--count", type=int, default=count)
        command.set_defaults(run=lambda args, report=report: report(args.binary, args.case, args.count))

    commands.add_parser("limits", help=limits.__doc__).set_defaults(
        run=lambda args: limits.report(args.binary)
    )

    command = commands.add_parser("upstream", help=upstream.__doc__)
    command.add_argument("checkout", type=Path)
    command.set_defaults(run=lambda args: upstream.report(args.binary, args.checkout))

    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
