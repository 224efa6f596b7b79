"""Times the workloads, written again in PyTorch, with fused Adam and channels last.

Under torchrun, the processes share each batch through DistributedDataParallel on Gloo.
"""

import os
import time
from collections.abc import Callable

import torch
from torch import Tensor, distributed, nn

from bench.timing import argument_parser, load_examples, report_epoch


class Apply(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.forward = function


class Residual(nn.Module):
    def __init__(self, narrow: int, wide: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(conv(narrow, wide, 3, stride), nn.ReLU(), conv(wide, wide))
        self.skip = nn.Identity() if stride == 1 else conv(narrow, wide, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return torch.relu(self.skip(x) + self.body(x))


def conv(narrow: int, wide: int, size: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(narrow, wide, size, stride, size // 2, bias=False), nn.BatchNorm2d(wide))


def pooled(narrow: int, wide: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(narrow, wide, 3), nn.ReLU(), nn.MaxPool2d(2))


def dense(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.ReLU())


LAYERS: dict[str, Callable[[], list[nn.Module]]] = {
    "mlp": lambda: [nn.Flatten(), dense(784, 256), dense(256, 128), nn.Linear(128, 10)],
    "cnn": lambda: [pooled(1, 32), pooled(32, 64), nn.Flatten(), nn.Dropout(), nn.Linear(1600, 10)],
    "resnet": lambda: [
        conv(1, 16),
        nn.ReLU(),
        Residual(16, 16, 1),
        Residual(16, 32, 2),
        Residual(32, 64, 2),
        Apply(lambda x: x.mean((2, 3))),
        nn.Linear(64, 10),
    ],
    "lstm": lambda: [
        nn.Flatten(1, 2),
        nn.LSTM(28, 128, batch_first=True),
        Apply(lambda result: result[0][:, -1]),
        nn.Linear(128, 10),
    ],
    "transformer": lambda: [
        nn.Embedding(8_000, 128),
        *(nn.TransformerEncoderLayer(128, 4, 512, 0.1, "gelu", batch_first=True) for _ in range(2)),
        Apply(lambda x: x.mean(1)),
        nn.Linear(128, 10),
    ],
    "recommender": lambda: [
        nn.Embedding(200_000, 32),
        nn.Flatten(),
        dense(256, 128),
        dense(128, 64),
        nn.Linear(64, 10),
    ],
}


def main() -> None:
    arguments = argument_parser(__doc__).parse_args()
    model: nn.Module = nn.Sequential(*LAYERS[arguments.workload]()).to(memory_format=torch.channels_last)
    rank, size = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if size > 1:
        distributed.init_process_group("gloo")
        torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // size))
        model = nn.parallel.DistributedDataParallel(model, broadcast_buffers=False, gradient_as_bucket_view=True)
    adam = torch.optim.Adam(model.parameters(), fused=True)

    x, y = map(torch.from_numpy, load_examples(arguments.data))
    x = x.permute(0, 3, 1, 2) if x.is_floating_point() else x.long()
    # Batches are cut before the clock starts, so no data loader slows PyTorch down.
    batches = list(zip(x.split(arguments.batch_size), y.long().split(arguments.batch_size), strict=True))
    batches = [(inputs.tensor_split(size)[rank], labels.tensor_split(size)[rank]) for inputs, labels in batches]
    for _ in range(arguments.epochs):
        start = time.perf_counter()
        for inputs, labels in batches:
            adam.zero_grad()
            nn.functional.cross_entropy(model(inputs), labels).backward()
            adam.step()
        if rank == 0:
            report_epoch(time.perf_counter() - start)
    if size > 1:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
