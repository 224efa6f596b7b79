"""Runs a Python script as a job of several processes on this host."""

import argparse
import signal
import sys

from ringstep import _native, errors


def main() -> None:
    parser = argparse.ArgumentParser("python -m ringstep.distributed", description=__doc__)
    parser.add_argument("-n", "--processes", type=int, required=True, metavar="N")
    parser.add_argument("script")
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    call = parser.parse_args()
    if call.processes < 1:
        parser.error("a job needs at least one process")
    # The workers die with this process.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        _native.launch(call.processes, sys.executable, [call.script, *call.arguments])
    except errors.Error as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
