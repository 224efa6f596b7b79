"""Random ops with a state, and distributions beyond the uniform and the normal."""

import itertools

import numpy as np

from .language import ALL, FLOATS, Variable, call, each_dtype, refused, retired, values

# TensorFlow keeps a kernel, and so its place in the stream, for each set of attributes.
_SEEDS = itertools.count(1)
SEED = [7, -3]
KEYED = np.uint64([0x0123456789ABCDEF]), np.uint64([2**64 - 300, 5]), 1
# Its counter carries into the high half.
GENERATOR = Variable(np.int64([-300, 5, 77])), np.int64(1)
WIDE = (np.float32, np.float64)


def seeded(op, *inputs, **attrs):
    return call(op, *inputs, seed=next(_SEEDS), seed2=-(2**40), **attrs)


def plain():
    for shape in ([], [0], [41, 51]):
        for dtype in FLOATS:
            yield seeded("RandomUniform", shape, dtype=dtype).but(exact=True)
            yield from (seeded(op, shape, dtype=dtype) for op in ("RandomStandardNormal", "TruncatedNormal"))
        yield from (seeded("RandomUniformInt", shape, *np.array([-3, 10], t)) for t in (np.int32, np.int64))
    yield refused("maxval", "RandomUniformInt", [2], 3, 3)
    yield refused("-1", "RandomUniform", [-1], dtype=np.float32)


def generators():
    for dtype in WIDE:
        for op in ("StatefulUniform", "StatefulStandardNormalV2", "StatefulTruncatedNormal"):
            yield call(op, *GENERATOR, [3, 5], dtype=dtype).but(changes_variables=True)
    normal = call("StatefulStandardNormalV2", *GENERATOR, [5])
    yield retired("StatefulStandardNormal", normal).but(inputs=(GENERATOR[0], [5]))
    yield call("StatefulUniformFullInt", *GENERATOR, [7], dtype=np.uint32).but(changes_variables=True)
    yield call("StatefulUniformInt", *GENERATOR, [7], *np.int64([-5, 2**40])).but(changes_variables=True)
    yield call("RngSkip", *GENERATOR, np.int64(9))
    yield call("RngReadAndSkip", GENERATOR[0], 1, np.uint64(9)).but(changes_variables=True)
    yield call("StatefulRandomBinomial", *GENERATOR, [5, 2], np.float32([9, 90]), np.float32(0.3))
    yield refused("alg = 2", "StatefulUniform", GENERATOR[0], np.int64(2), [3])
    yield refused("3 elements", "RngSkip", Variable(np.int64([1, 2])), np.int64(1), np.int64(9))
    yield call("NonDeterministicInts", [3, 9]).but(then=lambda tf, x: [tf.shape(x), tf.reduce_all(x[0] != x[1])])


def counts_and_gammas():
    alphas, rates = np.float64([[0.05, 0.7, 1], [1.5, 8, 300]]), np.float64([0, 0.3, 9.9, 10, 45, 2000])
    trials, chances = np.float64([[0], [7], [100], [1000]]), np.float64([0, 0.02, 0.4, 0.9, 1])
    for dtype in (*WIDE, np.float16):
        yield seeded("RandomGamma", [20], alphas.astype(dtype))
        yield call("StatelessRandomGammaV2", [20, 2, 3], SEED, alphas.astype(dtype))
        yield call("StatelessRandomGammaV3", [20, 2, 3], *KEYED, alphas.astype(dtype))
        yield call("StatelessRandomBinomial", [20, 4, 5], SEED, trials.astype(dtype), chances.astype(dtype))
    for dtype in (*WIDE, np.float16, np.int32, np.int64):
        yield seeded("RandomPoissonV2", [4, 10], rates.astype(dtype), dtype=dtype).but(exact=True)
        yield call("StatelessRandomPoisson", [40, 6], SEED, rates, dtype=dtype).but(exact=True)
    poisson = seeded("RandomPoissonV2", [9], rates, dtype=np.float64)
    yield retired("RandomPoisson", poisson).but(attrs={name: poisson.attrs[name] for name in ("seed", "seed2")})
    yield from (seeded(op, [0], alphas) for op in ("RandomGamma", "RandomPoissonV2"))
    yield call("StatelessRandomBinomial", [2], SEED, np.float64(5), np.float64([np.nan, -1]), dtype=np.float32)
    yield refused("must end with", "StatelessRandomGammaV2", [4], SEED, alphas)
    yield refused("must end with", "StatelessRandomBinomial", [4], SEED, trials, chances)


def truncated():
    # Wide, narrow, one-sided, in a tail, and mirrored.
    bounds = np.float64([[-3, -0.4, 0.5, 4, -np.inf, -9], [5, 0.9, np.inf, 9, -1, -6]])
    for dtype in WIDE:
        mean, deviation, (low, high) = dtype(0.25), values(6, dtype=dtype, low=0.8, high=1.2), bounds.astype(dtype)
        yield seeded("ParameterizedTruncatedNormal", [6, 3], mean, deviation, low, high)
        yield seeded("ParameterizedTruncatedNormal", [7, 5], mean, dtype(2), low[0], high[0])
        yield call("StatelessParameterizedTruncatedNormal", [3, 6], SEED, mean, deviation, low, high)
    yield refused("in order", "ParameterizedTruncatedNormal", [3], *np.float32([0, 1, 2, 1]))
    yield refused("positive", "StatelessParameterizedTruncatedNormal", [3], SEED, *np.float32([0, 0, -1, 1]))


def choices():
    for dtype in FLOATS:
        logits = values(3, 6, dtype=dtype)
        logits[0, :3] = -np.inf, np.nan, np.inf
        yield seeded("Multinomial", logits, 7)
        yield call("StatelessMultinomial", logits, 5, SEED, output_dtype=np.int32)
    yield from (seeded("Multinomial", values(0, 3), 2), seeded("Multinomial", values(2, 3), 0))
    yield refused("no classes", "Multinomial", values(2, 0), 1)
    yield refused("num_samples", "StatelessMultinomial", values(2, 3), -1, SEED)
    yield from each_dtype(ALL[::3], lambda dtype: seeded("RandomShuffle", values(9, 2, dtype=dtype)))
    for x in (values(), values(0), values(1, 3), values(50), values(9, dtype=np.bytes_)):
        yield from (seeded("RandomShuffle", x), call("StatelessShuffle", x, *KEYED))
    for most, rounds in ((9, 4), (2**16, 6), (2**40 + 3, 30)):
        yield call("RandomIndexShuffle", np.arange(10), [1, -2, 3], np.int64(most), rounds=rounds)
    yield call("RandomIndexShuffle", [3, 4], values(2, 3, dtype=np.int64, high=999), [50, 100_000])
    yield refused("index 7", "RandomIndexShuffle", 7, [1, 2, 3], 5)


def candidates():
    classes, sizes = np.int64([[0, 4], [4, 9], [2, 2]]), {"num_true": 2, "num_sampled": 6}
    unigrams = list(values(10, low=0.5, high=9))
    for unique in (False, True):
        for kind in ("Uniform", "LogUniform", "LearnedUnigram", "ThreadUnsafeUnigram"):
            yield seeded(f"{kind}CandidateSampler", classes, **sizes, unique=unique, range_max=11)
        fixed = {**sizes, "unique": unique, "distortion": 0.75, "num_reserved_ids": 2}
        yield seeded("FixedUnigramCandidateSampler", classes, **fixed, range_max=12, unigrams=unigrams)
    shard = {"num_shards": 2, "shard": 1, "unigrams": unigrams * 2}
    yield seeded("FixedUnigramCandidateSampler", classes, **fixed, range_max=11, **shard)
    yield refused("range_max", "FixedUnigramCandidateSampler", classes, **fixed, range_max=13, unigrams=unigrams)
    yield refused("out of 5", "UniformCandidateSampler", classes % 5, **sizes, unique=True, range_max=5)
    yield refused("true class 9", "LogUniformCandidateSampler", classes, **sizes, unique=False, range_max=7)
    yield call("AllCandidateSampler", classes % 6, **sizes, unique=True)
    yield from (call("ComputeAccidentalHits", classes, np.int64(x), num_true=2) for x in ([4, 7, 2, 4], []))
    yield refused("num_true", "ComputeAccidentalHits", classes, np.int64([1]), num_true=1)


def cases():
    return [*plain(), *generators(), *counts_and_gammas(), *truncated(), *choices(), *candidates()]
