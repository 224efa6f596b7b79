"""The calls on which each op is compared with TensorFlow, by family."""

from collections import defaultdict

from . import arrays, elementwise, images, indexing, matrices, networks, segments, sparse, state, sums

CASES = defaultdict(list)
for family in (arrays, elementwise, images, indexing, matrices, networks, segments, sparse, state, sums):
    for case in family.cases():
        CASES[case.op].append(case)
