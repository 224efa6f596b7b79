"""Every op's declaration and results against TensorFlow's."""

import multiprocessing
import re
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from op_cases import CASES
from op_cases.language import bfloat16

# A test in crates/ops keeps this page equal to the registry.
MANUAL = (Path(__file__).parents[2] / "docs/ops.md").read_text()
DECLARATIONS = {match[1]: match[0] for match in re.finditer(r"^(\w+)\(.*", MANUAL, re.MULTILINE)}
# These only hold a graph together. The cases' graphs and the models of the other tests are made of them.
STRUCTURAL = {"Const", "NoOp", "Placeholder", "PlaceholderV2", "VarHandleOp", "DestroyResourceOp"}
STRUCTURAL |= {"PartitionedCall", "StatefulPartitionedCall"}
# These call functions, make loops or pass lists between nodes: see test_control_flow.py and the Rust tests.
CONTROL = (
    "(Stateless)?(If|Case|While)|(Ref)?(Enter|Exit|Merge|Switch|NextIteration)|RefIdentity|LoopCond|ControlTrigger"
)
CONTROL += r"|ToBool|FakeParam|RemoteCall|SymbolicGradient|_[A-Z]\w+|\w*Tensor(List|Array)\w*|Optional\w+|Stack\w*V2"
STRUCTURAL |= {name for name in DECLARATIONS if re.fullmatch(CONTROL, name)}
# These pass handles or variants between nodes: see test_handles.py.
STRUCTURAL |= {
    name for name in DECLARATIONS if re.search("Table|TensorMap|Variant|Deserialize|^Stack(Push|Pop|Close)?$", name)
}
# These touch files: see test_file_ops.py.
STRUCTURAL |= {"ReadFile", "WriteFile", "MatchingFiles", "SaveV2", "RestoreV2", "MergeV2Checkpoints"}
# These need several devices or several steps: see test_collective_ops.py, test_replicate.py and the Rust tests.
STRUCTURAL |= {name for name in DECLARATIONS if re.match("Collective|Infeed|Outfeed|TPU|.*DistributedTPU", name)}
STRUCTURAL |= {"AllToAll", "CrossReplicaSum", "XlaReplicaId"}
STRUCTURAL |= {"Variable", "VariableV2", "Assign", "AssignAdd", "AssignSub", "IsVariableInitialized"}
# These need more than one node to show anything: see test_graph_ops.py.
STRUCTURAL |= {"TemporaryVariable", "DestroyTemporaryVariable", "RefSelect", "DebugGradientRefIdentity", "For"}
STRUCTURAL |= {"MutexV2", "MutexLock", "ConsumeMutexLock", "BatchFunction", "Timestamp"}
# Relative errors of a few roundings. TensorFlow rounds half-precision values after each step of a formula.
TOLERANCES = {np.float64: 1e-12, np.float32: 1e-5, np.complex64: 1e-5, np.float16: 4e-3, bfloat16: 3e-2}
TOLERANCES[np.complex128] = TOLERANCES[np.float64]


def _prepare(op, folder):
    import op_oracle

    return op_oracle.prepare(op, folder)


@pytest.fixture(scope="module")
def oracle():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield lambda op, folder: process.submit(_prepare, op, folder).result()


def assert_same(actual, expected, exact):
    tolerance = 0 if exact else TOLERANCES.get(expected.dtype.type, 0)
    if expected.dtype == bfloat16:
        expected = expected.astype(np.float32)
    if expected.dtype.kind in "OS":
        assert actual.dtype.kind == "S"
        width = max(actual.dtype, expected.astype("S").dtype, key=lambda dtype: dtype.itemsize)
        actual, expected = actual.astype(width), expected.astype(width)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if not tolerance:
        np.testing.assert_array_equal(actual, expected)
        return
    # A sum that nearly cancels keeps the rounding errors of its terms, which are of about the typical size.
    finite = np.abs(expected[np.isfinite(expected)]).astype(np.float64)
    typical = np.median(finite) if finite.size else 0
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * max(typical, 0.1))


def compare(ringstep, case, folder, arguments, names, expected):
    command = [ringstep, "run", *arguments, "--input", "in.npz", "--output", "out.npz"]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)
    if case.error is not None:
        assert isinstance(expected, str), "TensorFlow accepts this"
        assert result.returncode == 1, f"exit {result.returncode}, where TensorFlow says: {expected}"
        assert case.op in result.stderr, result.stderr
        assert case.error in result.stderr, result.stderr
        return
    assert not isinstance(expected, str), f"TensorFlow refuses this: {expected}"
    assert result.returncode == 0, result.stderr
    with np.load(folder / "out.npz") as outputs:
        for name, value in zip(names, expected, strict=True):
            assert_same(outputs[name], value, case.exact)


def describe(case):
    def brief(x):
        x = getattr(x, "value", x)
        return (
            f"{x.dtype}{list(x.shape)}" if isinstance(x, np.ndarray) and x.size > 6 else " ".join(repr(x).split())[:80]
        )

    return f"{case.op}({', '.join(map(brief, case.inputs))}) {case.attrs}"


def test_declarations_are_tensorflows():
    from notation import declaration

    assert {name: declaration(name) for name in DECLARATIONS} == DECLARATIONS


def test_every_op_has_cases():
    assert CASES.keys() == DECLARATIONS.keys() - STRUCTURAL


@pytest.mark.parametrize("op", sorted(CASES))
def test_results_are_tensorflows(op, oracle, ringstep, tmp_path):
    runnable = [(case, prepared) for case, prepared in zip(CASES[op], oracle(op, tmp_path), strict=True) if prepared]
    assert any(case.error is None for case, _ in runnable)
    failures = []
    for case, prepared in runnable:
        try:
            compare(ringstep, case, **prepared)
        except AssertionError as failure:
            failures.append(f"{describe(case)}: {failure}")
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
