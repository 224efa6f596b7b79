"""Times Gloo's in-place float32 sum as `ringstep bench all-reduce --json` times ours. Start one for each rank."""

import argparse
import json
import statistics
import time

import torch
import torch.distributed as dist

SAMPLES = 21


def sample(data: torch.Tensor) -> float:
    """The time of one sum on the slowest rank."""
    repeats = 5 if len(data) < 100_000 else 1
    dist.barrier()
    start = time.perf_counter()
    for _ in range(repeats):
        dist.all_reduce(data)
    seconds = torch.tensor((time.perf_counter() - start) / repeats, dtype=torch.float64)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return float(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rank", type=int, required=True)
    parser.add_argument("--size", type=int, required=True)
    parser.add_argument("--store", required=True, help="a new file, through which the ranks meet")
    parser.add_argument("bytes", type=int, nargs="+")
    arguments = parser.parse_args()

    torch.set_num_threads(1)
    store = dist.FileStore(arguments.store, arguments.size)
    dist.init_process_group("gloo", store=store, rank=arguments.rank, world_size=arguments.size)
    for size in arguments.bytes:
        values = (torch.arange(size // 4) % 97 + 1).float() * (-1) ** arguments.rank
        data = torch.empty_like(values)
        median = statistics.median(sample(data.copy_(values)) for _ in range(SAMPLES))
        print(json.dumps({"bytes": size, "microseconds": 1e6 * median}), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
