"""Times calls of ringstep and of TensorFlow in turns, and prints a JSON line for each pair."""

import json
import statistics
import time
from collections.abc import Callable

Call = Callable[[], object]
TURNS, SECONDS_A_TURN = 9, 0.015


def time_turn(call: Call) -> float:
    """The median seconds of at least two calls. The first may have to wake threads, and is left out."""
    times: list[float] = []
    end = time.perf_counter() + SECONDS_A_TURN
    while len(times) < 2 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def compare(name: str, ours: Call, theirs: Call) -> None:
    turns = [(time_turn(ours), time_turn(theirs)) for _ in range(TURNS)]
    seconds = [statistics.median(side) for side in zip(*turns, strict=True)]
    print(json.dumps([name, *seconds]), flush=True)
