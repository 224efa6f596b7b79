"""The calls on which each op is compared with TensorFlow. Each module with a `cases` function is a family."""

import importlib
import pkgutil
from collections import defaultdict

CASES = defaultdict(list)
for module in pkgutil.iter_modules(__path__):
    for case in getattr(importlib.import_module(f"{__name__}.{module.name}"), "cases", list)():
        CASES[case.op].append(case)
