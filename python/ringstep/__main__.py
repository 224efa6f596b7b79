"""The `ringstep` command."""

import signal
import sys

from ringstep import _native, errors
from ringstep._conversion import Converted, is_keras_file

# `-P` keeps a folder named `ringstep` in the working directory from being taken for the package.
_PROGRAM = [sys.executable, "-P", "-m", "ringstep"]
_OPTIONS_WITH_OTHER_FILES = ("--allow-path", "--data", "--input", "--logdir", "--output", "--profile", "--validation")


def main() -> int:
    """Runs the command line in `sys.argv`, and returns its exit code."""
    arguments = sys.argv[1:]
    for index, argument in enumerate(arguments):
        if is_keras_file(argument) and sys.argv[index] not in _OPTIONS_WITH_OTHER_FILES:
            return _run_converted(arguments, index)
    # Python's handler would wait for the command to end.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.run_command(_PROGRAM, arguments)


def _run_converted(arguments: list[str], index: int) -> int:
    """The command may end its process at any point, so it gets its own, and this one removes the converted model."""
    import subprocess
    from contextlib import redirect_stdout

    try:
        with redirect_stdout(sys.stderr):
            converted = Converted(arguments[index])
    except (ImportError, OSError, ValueError, errors.Error) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    with subprocess.Popen([*_PROGRAM, *arguments[:index], converted.path, *arguments[index + 1 :]]) as command:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: command.send_signal(number))
    return command.returncode if command.returncode >= 0 else 128 - command.returncode


if __name__ == "__main__":
    sys.exit(main())
