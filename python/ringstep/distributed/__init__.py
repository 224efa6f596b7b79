"""Collectives on NumPy arrays, between the processes of a job.

Any launcher that `ringstep train` knows will do, or on one host `python -m ringstep.distributed -n 4 script.py`.
"""

import atexit
import functools
import os

from ringstep import _native
from ringstep._native import Group

__all__ = ["Group", "init"]


def init(rank: int | None = None, size: int | None = None, address: str | None = None) -> Group:
    """A new group of all processes in this one's job, once all have called this. Without a launcher it has one member.

    In place of a launcher, give this process's `rank`, the job's `size` and the `HOST:PORT` where rank 0 is to listen.
    """
    if rank is not None and size is not None and address is not None:
        return _native.join((rank, size, address))
    if (rank, size, address) != (None, None, None):
        raise TypeError("give all of `rank`, `size` and `address`, or none")
    group = _native.join(None)
    _leave_at_exit()
    return group


@functools.cache
def _leave_at_exit() -> None:
    """Python need not drop a group before it ends, and then the others would take this process for lost."""
    member = os.getpid()
    atexit.register(lambda: _native.leave() if os.getpid() == member else None)
