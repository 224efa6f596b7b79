"""Every supported op, with the names, keywords and results of `tf.raw_ops`: `ops.MatMul(a=a, b=b)`.

Inputs are tensors, variables, arrays or Python values. `repr(ops.MatMul)` shows an op's declaration.
"""

from ringstep._native import Op, op_names


def __getattr__(name: str) -> Op:
    if not name[:1].isupper():
        raise AttributeError(f"ringstep has no op {name}")
    op = globals()[name] = Op(name)
    return op


def __dir__() -> list[str]:
    return op_names()
