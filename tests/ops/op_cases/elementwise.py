"""Element-wise arithmetic, comparisons, casts and activations."""

import numpy as np

from .language import ALL, FLOATS, INTEGERS, NUMBERS, SPECIAL, Constant, bfloat16, call, each_dtype, refused, values

UNARY = """Abs Neg Sign Floor Ceil Round Rint Square Reciprocal Inv Sqrt Rsqrt Exp Expm1 Log Log1p Sigmoid Tanh Erf Erfc
    Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh IsNan IsInf IsFinite Relu Relu6 Elu Selu Softplus Softsign
    LeakyRelu"""
BINARY = """Add AddV2 Sub Mul Div RealDiv TruncateDiv FloorDiv Mod TruncateMod FloorMod Pow Maximum Minimum Atan2
    SquaredDifference DivNoNan MulNoNan Xdivy Xlogy Xlog1py Less LessEqual Greater GreaterEqual Equal NotEqual"""
UNBROADCAST = """SqrtGrad RsqrtGrad SigmoidGrad TanhGrad ReciprocalGrad InvGrad ReluGrad Relu6Grad SoftplusGrad
    SoftsignGrad EluGrad SeluGrad LeakyReluGrad ApproximateEqual"""
BITWISE = "BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift"


def nonzero(*shape, dtype):
    x = values(*shape, dtype=dtype, low=-9, high=9)
    return np.where(x == 0, 2, x).astype(dtype)


def unary():
    for op in UNARY.split():
        yield from each_dtype(NUMBERS, lambda dtype, op=op: call(op, nonzero(3, 7, dtype=dtype)))
        yield from (call(op, x) for x in (SPECIAL, values(70, low=-1, high=1), values(), values(0, 2)))
    yield call("LeakyRelu", values(9), alpha=1.5)
    yield from each_dtype(INTEGERS, lambda dtype: call("Invert", values(9, dtype=dtype)))
    yield call("LogicalNot", values(9, dtype=np.bool_))


def binary():
    def right(op, dtype):
        return values(7, dtype=dtype, low=0, high=2) if op == "Pow" else nonzero(7, dtype=dtype)

    for op in BINARY.split():
        yield from each_dtype(NUMBERS, lambda t, op=op: call(op, nonzero(3, 1, dtype=t), right(op, t)))
        yield call(op, SPECIAL[:, None], SPECIAL)
        yield call(op, values(), values(seed=1))
        yield call(op, values(0, 3), values(3))
        yield refused("[2]", op, values(2), values(3))
    for op in BITWISE.split():
        yield from each_dtype(INTEGERS, lambda t, op=op: call(op, nonzero(5, 1, dtype=t), values(9, dtype=t, high=70)))
    for op in UNBROADCAST.split():
        yield from each_dtype(FLOATS, lambda t, op=op: call(op, nonzero(21, dtype=t), values(21, dtype=t, high=8)))
        yield call(op, np.float32([1, 2, 3, 4]), np.float32([0, 6, 3, -1]))
        yield refused("[2]", op, values(2), values(3))
    for op in ("Add", "Sub", "Mul", "Div", "Equal"):
        yield call(op, values(5, dtype=np.complex64), values(5, dtype=np.complex64, seed=1))
    for op in ("Div", "FloorDiv", "FloorMod", "Mod", "TruncateDiv", "TruncateMod"):
        yield refused("division by zero", op, [1, 2], [1, 0])
    for op in ("LogicalAnd", "LogicalOr", "Equal"):
        yield call(op, np.array([[True], [False]]), np.array([True, False]))
    for op in ("Equal", "NotEqual"):
        yield call(op, values(30, dtype=np.bytes_), np.array(b"3"))
        yield call(op, values(2), values(3), incompatible_shape_error=False)
    yield refused("negative power -1", "Pow", [2], [-1])
    yield from (call("Pow", SPECIAL, Constant(np.float32([[exponent]]))) for exponent in (1, 2, 3, 0.5))
    yield call("ApproximateEqual", values(20), values(20, seed=1), tolerance=2.0)


def others():
    plain = [*NUMBERS, np.bool_, np.complex64]
    for source in plain:
        yield from each_dtype(plain, lambda t, s=source: call("Cast", values(9, dtype=s, low=0, high=99), DstT=t))
    yield call("Cast", np.float32([-2.7, -0.5, 2.7]), DstT=np.int32)
    yield call("Cast", [-1, 300, 70000], DstT=np.uint8)
    yield call("Cast", SPECIAL, DstT=np.bool_)
    for source in (np.float32, np.float64, np.complex128):
        for target in (bfloat16, np.float16, np.complex64 if source is np.complex128 else np.float32):
            x = values(40, dtype=source, low=0.1)
            yield call("Cast", x, DstT=target, Truncate=True).but(exact=True, optional=True)
    yield call("Cast", SPECIAL, DstT=bfloat16, Truncate=True).but(exact=True)
    yield from (call("Bitcast", values(3, 2), type=dtype) for dtype in (np.int32, np.uint8, np.int64))
    yield refused("last axis", "Bitcast", values(3), type=np.int64)
    yield from (call("AddN", tuple(values(2, 3, seed=seed) for seed in range(count))) for count in (1, 2, 9))
    yield refused("[2]", "AddN", (values(2), values(1)))
    yield call("ClipByValue", SPECIAL, np.float32(-1), np.float32(2))
    yield call("ClipByValue", values(9), values(9, seed=1), values(9, seed=2))
    yield refused("[3]", "ClipByValue", values(2, 3), values(3), values(3))
    for op in ("Select", "SelectV2"):
        mask = values(3, 3, dtype=np.bool_)
        yield from each_dtype(ALL, lambda t, op=op, m=mask: call(op, m, *values(2, 3, 3, dtype=t)))
        yield from (call(op, condition, *values(2, 3, 3)) for condition in (np.array([True, False, True]), np.False_))
        yield refused("[2]", op, np.array([True, False]), *values(2, 3, 3))
    yield call("SelectV2", values(4, 1, dtype=np.bool_), values(3), values())


def cases():
    return [*unary(), *binary(), *others()]
