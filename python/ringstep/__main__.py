"""The `ringstep` command."""

import signal
import sys

from ringstep import _native


def main() -> int:
    """Runs the command line in `sys.argv`, and returns its exit code."""
    # Python's handler would wait for the command to end.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_command([sys.executable, "-P", "-m", "ringstep"], sys.argv[1:])


if __name__ == "__main__":
    sys.exit(main())
