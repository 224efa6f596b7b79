"""Runs a command, and prints the most MB that it had resident: `python -m bench.peak_memory COMMAND...`."""

import resource
import subprocess
import sys

if __name__ == "__main__":
    subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
    print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3)
