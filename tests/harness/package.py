"""Makes the Python package importable from its sources and from the library that Cargo built."""

import atexit
import os
import shutil
import sys
import tempfile
from pathlib import Path

SOURCES = Path(__file__).parents[2] / "python/ringstep"


def put_on_path(beside):
    """For this process and those that it starts. The library is the one in the folder of the program `beside`."""
    folder = Path(tempfile.mkdtemp(prefix="ringstep-package-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    shutil.copytree(SOURCES, folder / "ringstep")
    (folder / "ringstep/_native.abi3.so").symlink_to(Path(beside).resolve().with_name("libringstep_python.so"))
    sys.path.insert(0, str(folder))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
