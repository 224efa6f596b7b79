"""Complex numbers, Fourier transforms and audio."""

import io
import wave

import numpy as np

from .language import COMPLEX, SPECIAL, call, each_dtype, refused, retired, values

UNARY = """Neg Sign Square Reciprocal Sqrt Rsqrt Exp Expm1 Log Log1p Sigmoid Tanh Sin Cos Tan Asin Acos Atan Sinh Cosh
    Asinh Acosh Atanh Conj"""
BINARY = """AddV2 Sub Mul RealDiv Pow SquaredDifference DivNoNan MulNoNan Xdivy Xlogy Xlog1py NotEqual SqrtGrad
    RsqrtGrad SigmoidGrad TanhGrad ReciprocalGrad"""
PARTS = {np.complex64: np.float32, np.complex128: np.float64}


def complex_numbers():
    for op in UNARY.split():
        yield from each_dtype(COMPLEX, lambda dtype, op=op: call(op, values(3, 7, dtype=dtype)))
    for op in BINARY.split():
        yield from each_dtype(COMPLEX[:1], lambda dtype, op=op: call(op, *values(2, 9, dtype=dtype)))
    z, zero = values(4, dtype=np.complex64), np.zeros(4, np.complex64)
    yield from (call("DivNoNan", z, zero), call("Xlogy", zero, z), call("Sign", zero), call("Pow", zero, z * 0 + 2))
    for dtype, part in PARTS.items():
        yield call("Complex", values(3, 1, dtype=part), values(4, dtype=part), Tout=dtype)
        for op in ("Real", "Imag", "Angle", "ComplexAbs"):
            yield from (call(op, values(*shape, dtype=dtype), Tout=part) for shape in ([], [0], [3, 5]))
        z = values(2, 3, 4, dtype=dtype)
        yield call("ConjugateTranspose", z, [2, 0, -2])
        yield from (call(op, z, -1) for op in ("Sum", "Prod", "Mean", "EuclideanNorm", "Cumsum", "Cumprod"))
        yield call("Einsum", (z, z), equation="abc,adc->db")
    extremes = np.stack(np.meshgrid(*[np.float32([0, -1, 1e30, -np.inf])] * 2), -1).view(np.complex64)
    yield from (call(op, extremes) for op in ("Real", "Imag", "Angle", "ComplexAbs"))
    yield call("Complex", SPECIAL, SPECIAL[::-1]).but(then=lambda tf, z: [tf.math.real(z), tf.math.imag(z)])
    yield call("ConjugateTranspose", values(2, 3), [1, 0])
    yield refused("[2]", "Complex", values(2), values(3))


def transforms():
    for count, suffix in enumerate(("", "2D", "3D"), 1):
        for dtype, part in PARTS.items():
            for op in (f"FFT{suffix}", f"IFFT{suffix}"):
                yield call(op, values(2, 3, 5, 12, dtype=dtype))
            for lengths in ([3, 5, 12], [2, 4, 7], [1, 1, 1]):
                yield call(f"RFFT{suffix}", values(2, 3, 5, 12, dtype=part), lengths[-count:], Tcomplex=dtype)
                yield call(f"IRFFT{suffix}", values(2, 3, 5, 7, dtype=dtype), lengths[-count:], Treal=part)
        for op in (f"FFT{suffix}", f"IFFT{suffix}"):
            yield call(op, values(0, 2, 2, 2, dtype=np.complex64))
            yield retired(f"Batch{op}", call(op, values(2, 3, 4, dtype=np.complex64)))
            yield refused("axes", op, values(*[2] * (count - 1), dtype=np.complex64))
    for size in (1, 97, 1024):
        yield from (call("FFT", values(size, dtype=np.complex64)), call("RFFT", values(3, size), [size]))
    yield from (call("RFFT", values(0, 4), [4]), call("RFFT", values(2, 0), [0]))
    yield call("RFFT", np.float32([1, np.nan, 2]), [3]).but(then=lambda tf, z: [tf.math.real(z)])
    yield refused("too short", "RFFT", values(4), [5])
    yield refused("too short", "IRFFT", values(4, dtype=np.complex64), [2**31 - 1])
    yield refused("fft_length", "RFFT2D", values(4, 4), [4])
    yield refused("-1", "RFFT", values(4), [-1])


def wav(frames, channels, width=2):
    """NumPy's strings cannot end in a zero byte, and these samples hold none."""
    with wave.open(file := io.BytesIO(), "wb") as writer:
        writer.setparams((channels, width, 22050, 0, "NONE", ""))
        writer.writeframes(values(frames * channels * width, dtype=np.uint8, low=1, high=255).tobytes())
    return file.getvalue()


def audio():
    for channels in (1, 3):
        for desired in ({}, {"desired_channels": 2, "desired_samples": 4}, {"desired_samples": 30}):
            yield call("DecodeWav", np.array(wav(20, channels)), **desired).but(exact=True)
        encode = call("EncodeWav", values(20, channels, low=-1.2, high=1.2), 8000)
        yield encode.but(exact=True, then=lambda tf, file: [tf.strings.to_hash_bucket_fast(file, 2**62)])
    yield refused("WAV", "DecodeWav", np.array(b"RIFF and then something else"))
    yield refused("ends before", "DecodeWav", np.array(wav(20, 1)[:-6]))
    yield refused("8 bits", "DecodeWav", np.array(wav(20, 1, width=1)))
    yield refused("sample rate", "EncodeWav", values(4, 1), 0)
    yield refused("rank 2", "EncodeWav", values(4), 8000)
    for size, stride, squared in ((16, 5, False), (30, 40, True), (200, 1, False)):
        yield call("AudioSpectrogram", values(100, 2), window_size=size, stride=stride, magnitude_squared=squared)
    yield refused("rank 2", "AudioSpectrogram", values(100), window_size=4, stride=1)
    power = values(2, 3, 257, low=0, high=9)
    yield from (call("Mfcc", x, 16000) for x in (power, power[..., :33], power[:, :0]))
    limits = {"lower_frequency_limit": 300, "upper_frequency_limit": 11025}
    yield call("Mfcc", power, 22050, **limits, filterbank_channel_count=10, dct_coefficient_count=10)
    yield refused("sample rate", "Mfcc", power, 0)
    yield refused("dct_coefficient_count", "Mfcc", power, 16000, filterbank_channel_count=5)


def cases():
    return [*complex_numbers(), *transforms(), *audio()]
