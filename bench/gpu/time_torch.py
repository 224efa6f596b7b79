"""Times the workloads in PyTorch on a GPU, with fused Adam, channels last, and all batches on the GPU beforehand."""

import time
from collections.abc import Callable

import torch
from torch import Tensor, nn

from bench.time_torch import LAYERS
from bench.timing import argument_parser, load_examples, report_epoch

Step = Callable[[Tensor, Tensor], None]


def as_one_graph(step: Step, inputs: Tensor, labels: Tensor) -> Step:
    """Records the whole step, optimizer included, which leaves less to Python than `mode="reduce-overhead"` does."""
    inputs, labels, graph, side = inputs.clone(), labels.clone(), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step(inputs, labels)
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph):
        step(inputs, labels)

    def replay(next_inputs: Tensor, next_labels: Tensor) -> None:
        inputs.copy_(next_inputs)
        labels.copy_(next_labels)
        graph.replay()

    return replay


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--precision", choices=["float32", "tf32"], required=True)
    parser.add_argument("--compile", action="store_true", help="use torch.compile and a CUDA graph")
    arguments = parser.parse_args()
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = arguments.precision == "tf32"
    torch.backends.cudnn.benchmark = True

    model = nn.Sequential(*LAYERS[arguments.workload]()).to("cuda", memory_format=torch.channels_last)
    adam = torch.optim.Adam(model.parameters(), fused=True, capturable=arguments.compile)
    x, y = (torch.from_numpy(array).to("cuda") for array in load_examples(arguments.data))
    x = x.permute(0, 3, 1, 2) if x.is_floating_point() else x.long()
    batches = list(zip(x.split(arguments.batch_size), y.long().split(arguments.batch_size), strict=True))

    def plain_loss(inputs: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(model(inputs), labels)

    loss = torch.compile(plain_loss) if arguments.compile else plain_loss

    def plain_step(inputs: Tensor, labels: Tensor) -> None:
        loss(inputs, labels).backward()
        adam.step()
        adam.zero_grad()

    step = as_one_graph(plain_step, *batches[0]) if arguments.compile else plain_step
    for _ in range(arguments.epochs):
        start = time.perf_counter()
        for inputs, labels in batches:
            step(inputs, labels)
        torch.cuda.synchronize()
        report_epoch(time.perf_counter() - start)


if __name__ == "__main__":
    main()
