"""Optimizers and other ops that change variables, in their forms for resources and for references."""

import itertools

import numpy as np

from .language import NUMBERS, Assigned, call, each_dtype, refused, values

F = np.float32
DENSE, ALL_FORMS = ["", "Resource"], ["", "Resource", "Sparse", "ResourceSparse"]
# The number of variables and of scalars before and after the gradient, the attribute that switches the formula, and
# the forms.
OPTIMIZERS = {
    "GradientDescent": (1, 1, 0, None, DENSE),
    "ProximalGradientDescent": (1, 3, 0, None, ALL_FORMS),
    "Momentum": (2, 1, 1, "use_nesterov", ALL_FORMS),
    "KerasMomentum": (2, 1, 1, "use_nesterov", ["Resource", "ResourceSparse"]),
    "Adam": (3, 6, 0, "use_nesterov", DENSE),
    "AdamWithAmsgrad": (4, 6, 0, None, ["Resource"]),
    "AdaMax": (3, 5, 0, None, DENSE),
    "RMSProp": (3, 4, 0, None, ALL_FORMS),
    "CenteredRMSProp": (4, 4, 0, None, ALL_FORMS),
    "Adagrad": (2, 1, 0, "update_slots", ALL_FORMS),
    "AdagradV2": (2, 2, 0, "update_slots", ALL_FORMS),
    "ProximalAdagrad": (2, 3, 0, None, ALL_FORMS),
    "AdagradDA": (3, 0, 4, None, ALL_FORMS),
    "Adadelta": (3, 3, 0, None, ALL_FORMS),
    "Ftrl": (3, 0, 4, "multiply_linear_by_lr", ALL_FORMS),
    "FtrlV2": (3, 0, 5, "multiply_linear_by_lr", ALL_FORMS),
    "AddSign": (2, 4, 0, None, DENSE),
    "PowerSign": (2, 4, 0, None, DENSE),
}


def step(name, form, dtype, rows, **attrs):
    count, before, after, *_ = OPTIMIZERS[name]
    # Later slots are larger, which keeps a mean square above the squared mean.
    starts = [values(4, 9, dtype=dtype, low=at**3 - (at == 0), high=at**3 + 1) for at in range(count)]
    scalars = list(values(before + after, dtype=dtype, low=0.1, high=0.9))
    scalars[-1] = {"AdagradDA": np.int64(3), "Ftrl": dtype(-0.5), "FtrlV2": -scalars[-1]}.get(name, scalars[-1])
    gradient = [values(len(rows), 9, dtype=dtype, low=-10, high=30), *[rows] * ("Sparse" in form)]
    variables = [Assigned(start, "Resource" in form) for start in starts]
    return call(f"{form}Apply{name}", *variables, *scalars[:before], *gradient, *scalars[before:], **attrs)


def optimizers():
    for name, (*_, switch, forms) in OPTIMIZERS.items():
        for form in forms:
            for dtype, on in ((np.float64, True), (F, False)):
                yield step(name, form, dtype, [2, 0, 3, 1], **({switch: on} if switch else {}))
            if "Sparse" in form:
                yield step(name, form, np.float64, np.int64([3, 1, 3, 3, 1, 0, 3]))
            else:
                yield step(name, form, F, [0]).but(error="[1, 9]")
    yield step("Adagrad", "ResourceSparse", F, [])
    yield step("Momentum", "ResourceSparse", F, [1, 4]).but(error="index 4")
    negative = step("Ftrl", "ResourceSparse", F, [0, 1])
    yield negative.but(inputs=(*negative.inputs[:-1], F(0.5)), error="lr_power")


def scatters():
    table, rows = values(4, 3), values(2, 2, 3, low=1)
    for name in ("Update", "Add", "Sub", "Mul", "Div", "Max", "Min"):
        op = f"Scatter{name}"
        yield from (call(op, Assigned(table), [[3, 0], [3, 1]], updates) for updates in (rows, F(2)))
        yield call(op, Assigned(values(4, dtype=np.int64, high=99)), np.int64([2, 2]), np.int64([3, 2]))
        yield call(op, Assigned(table), [], rows[0, :0])
        yield refused("index 4", op, Assigned(table), [4, 0], rows[0])
    for name in ("Update", "Add", "Sub", "Max", "Min"):
        op = f"ScatterNd{name}"
        yield call(op, Assigned(table), [[3, 0], [1, 2]], F([7, -7]))
        yield call(op, Assigned(table), [[3], [0]], rows[0])
        yield refused("coordinate 3", op, Assigned(table), [[0, 3]], F([1]))
    yield call("ScatterNdNonAliasingAdd", table, [[3], [3]], rows[0])
    for op in ("InplaceUpdate", "InplaceAdd", "InplaceSub"):
        yield from each_dtype(NUMBERS, lambda t, op=op: call(op, values(4, 2, dtype=t), [3, 0], values(2, 2, dtype=t)))
        yield call(op, values(4, 3), [-1, 5], rows[0])
        yield refused("[2, 2]", op, table, [0, 1], rows[0, :, :2])
    for prefix, is_resource in (("", False), ("Resource", True)):
        op, x = f"{prefix}StridedSliceAssign", Assigned(table, is_resource)
        yield call(op, x, [3, 0], [0, 3], [-2, 1], rows[0])
        yield call(op, x, [1], [2], [1], rows[0, 0], shrink_axis_mask=1)
        yield call(op, x, [0, 1], [0, 0], [1, 1], F(9), ellipsis_mask=1, end_mask=2)
        yield refused("[2, 3]", op, x, [0], [3], [1], rows[0])
        for dtype, limit in itertools.product((np.int32, np.int64), (5, 4)):
            attrs = {"T": dtype} if is_resource else {}
            counting = call(f"{prefix}CountUpTo", Assigned(dtype(4), is_resource), limit=limit, **attrs)
            yield counting.but(error="limit" if limit == 4 else None)


def cases():
    return [*optimizers(), *scatters()]
