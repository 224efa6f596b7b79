"""Packs all that `bench.gpu.check` needs into one archive. `cargo xtask gpu-bundle` calls this."""

import argparse
import json
import lzma
import shutil
import tarfile
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from bench.export import forward_signatures, save, step_signatures
from bench.gpu.weights import Seeded, hollow_out
from bench.workloads import WORKLOADS

LIMIT_BYTES = 40_000_000
# Smaller weights are stored as they are.
SEEDED_ELEMENTS = 4096
RECORDED_STEPS = 5
SCRIPTS = ["__init__.py", "data.py", "timing.py", "time_torch.py"]
COMMAND = '#!/bin/sh\ncd "$(dirname "$0")" && exec "${PYTHON:-python3}" -m bench.gpu.check "$@"\n'
ON_GPU = '#!/bin/sh\nexec "$(dirname "$0")/ringstep" "$@" --device gpu\n'


def add_workload(name: str, folder: Path) -> None:
    """The model, one batch, and TensorFlow's losses over a few steps on that batch."""
    workload = WORKLOADS[name]
    model, adam, weights = workload.model(), keras.optimizers.Adam(), []
    for seed, variable in enumerate(model.trainable_variables):
        first = variable.numpy()
        if first.size >= SEEDED_ELEMENTS:
            weights.append(Seeded(seed, first.size, float(np.abs(first).max())))
            variable.assign(weights[-1].values().reshape(first.shape))
    signatures = forward_signatures(model) | step_signatures(model, adam)
    save(folder / "model", model.variables + adam.variables, signatures)
    hollow_out(folder / "model", weights)

    x, y = workload.examples(workload.batch_size)
    np.savez(folder / "batch.npz", x=x, y=y)
    step = signatures["train_step"]
    description = {
        "batch_size": workload.batch_size,
        "ids": getattr(workload.examples, "keywords", None),
        "losses": [float(step(tf.constant(x), tf.constant(y))["loss"]) for _ in range(RECORDED_STEPS)],
    }
    (folder / "workload.json").write_text(json.dumps(description))


def packed_size(folder: Path) -> int:
    """More than its files add to the archive."""
    return sum(len(lzma.compress(path.read_bytes(), preset=0)) for path in folder.rglob("*") if path.is_file())


def raw_size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*"))


def add_cases(sources: list[Path], root: Path) -> None:
    """As many as fit, the smallest first."""
    room = LIMIT_BYTES - packed_size(root)
    cases = sorted((path.parent for folder in sources for path in folder.rglob("case.json")), key=raw_size)
    left_out = []
    for case in cases:
        room -= packed_size(case) if room > 0 else 0
        if room > 0:
            shutil.copytree(case, root / "corpus/cases" / case.name)
        else:
            left_out.append(case.name)
    print(f"{len(cases) - len(left_out)} of {len(cases)} cases fit; left out: {', '.join(left_out) or 'none'}")


def add_script(path: Path, text: str) -> None:
    path.write_text(text)
    path.chmod(0o755)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path)
    parser.add_argument("--programs", type=Path, nargs="+", required=True)
    parser.add_argument("--checker", type=Path, required=True, help="the corpus's check.py")
    parser.add_argument("--cases", type=Path, nargs="+", required=True)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        root, own = Path(scratch, "ringstep-gpu"), Path(__file__).parent
        shutil.copytree(own, root / "bench/gpu", ignore=shutil.ignore_patterns("__pycache__", "bundle.py"))
        for folder, files in [
            ("bench", [own.parent / name for name in SCRIPTS]),
            ("bin", arguments.programs),
            ("corpus", [arguments.checker]),
        ]:
            (root / folder).mkdir(exist_ok=True)
            for file in files:
                shutil.copy(file, root / folder)
        add_script(root / "check", COMMAND)
        add_script(root / "bin/ringstep-on-gpu", ON_GPU)
        for name in WORKLOADS:
            add_workload(name, root / "workloads" / name)
        (root / "workloads/names.json").write_text(json.dumps(list(WORKLOADS)))
        add_cases(arguments.cases, root)
        arguments.archive.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(arguments.archive, "w:xz") as archive:
            archive.add(root, root.name)

    size = arguments.archive.stat().st_size
    if size >= LIMIT_BYTES:
        raise SystemExit(f"{arguments.archive} has {size} bytes, and must have under {LIMIT_BYTES}")
    print(f"{arguments.archive}: {size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
