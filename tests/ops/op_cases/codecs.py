"""Image files, as Pillow writes them."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

from .language import Constant, call, refused, values


def picture(mode="RGB", height=37, width=45, seed=0):
    """Smooth colours under some noise, with sides that are no multiple of a block."""
    y, x = np.mgrid[:height, :width]
    waves = 128 + 100 * np.sin(np.stack([x / 5 + seed, y / 3, (x + y) / 7, x * y / 200], -1))
    noisy = waves + values(height, width, 4, low=-25, high=25, seed=seed)
    image = Image.fromarray(noisy.astype(np.uint8))
    return image.convert(mode) if "A" in mode else image.convert("RGB").convert(mode)


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    # NumPy's strings lose their trailing zeros.
    return Constant(file.getvalue()) if file.getvalue().endswith(b"\0") else np.bytes_(file.getvalue())


def cut(file, length):
    return Constant(bytes(getattr(file, "value", file))[:length])


def png_by_hand(samples, colour_type, bits, *chunks):
    """Pillow cannot write 16-bit colour, or gAMA."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    rows = b"".join(b"\0" + row.astype(f">u{bits // 8}").tobytes() for row in samples)
    header = b"IHDR", struct.pack(">IIBBBBB", *samples.shape[1::-1], bits, colour_type, 0, 0, 0)
    parts = [header, *chunks, (b"IDAT", zlib.compress(rows)), (b"IEND", b"")]
    return np.bytes_(b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*part) for part in parts))


def animation(kind, mode, **options):
    frames = [picture(mode)]
    for step in (1, 2):
        frames.append(frames[-1].copy())
        frames[-1].paste(picture(mode, 9, 12, step), (4 * step, 10))
    return saved(frames[0], kind, save_all=True, append_images=frames[1:], **options)


JPEG, PNG, GIF, BMP, WEBP = (saved(picture(), kind) for kind in ("JPEG", "PNG", "GIF", "BMP", "WEBP"))
MOVING_GIF = animation("GIF", "RGB")


def jpegs():
    files = [saved(picture(), "JPEG", subsampling=factor, quality=85) for factor in (0, 1, 2)]
    for file in files:
        yield from (call("DecodeJpeg", file, dct_method=name) for name in ("", "INTEGER_ACCURATE"))
        yield from (call("DecodeJpeg", file, ratio=ratio) for ratio in (2, 4, 8))
        yield call("DecodeJpeg", file, fancy_upscaling=False)
        yield call("DecodeJpeg", file, channels=1)
        yield from (call("DecodeAndCropJpeg", file, window) for window in ([3, 19, 20, 11], [17, 0, 20, 45]))
    gray, inks = saved(picture("L"), "JPEG"), saved(picture("CMYK"), "JPEG")
    others = [{"progressive": True}, {"restart_marker_blocks": 2}, {"keep_rgb": True}, {"quality": 5}]
    for file in (
        gray,
        inks,
        saved(picture(height=1, width=2), "JPEG"),
        *(saved(picture(), "JPEG", **o) for o in others),
    ):
        yield from (call("DecodeJpeg", file, channels=channels) for channels in (0, 3))
        yield call("ExtractJpegShape", file, output_type=np.int64)
    yield call("DecodeAndCropJpeg", JPEG, [1, 9, 8, 7], ratio=2, channels=1)
    yield call("DecodeAndCropJpeg", inks, [1, 9, 8, 7])
    yield from (call("DecodeJpeg", file, channels=3) for file in (PNG, GIF))
    # What fills the missing rows is the decoder's choice.
    recovered = call("DecodeJpeg", cut(JPEG, -300), try_recover_truncated=True)
    yield recovered.but(then=lambda tf, image: [image[:8], tf.shape(image)])
    yield refused("JPEG", "DecodeJpeg", cut(JPEG, -300))
    yield refused("JPEG", "ExtractJpegShape", PNG)
    yield refused("4", "DecodeJpeg", JPEG, channels=4)
    yield refused("CMYK", "DecodeJpeg", inks, channels=1)
    yield refused("ratio", "DecodeJpeg", JPEG, ratio=3)
    yield refused("animation", "DecodeJpeg", MOVING_GIF)
    yield refused("BMP", "DecodeJpeg", BMP)
    yield refused("window", "DecodeAndCropJpeg", JPEG, [30, 0, 8, 8])
    yield refused("PNG", "DecodeAndCropJpeg", PNG, [0, 0, 8, 8])


def pngs():
    files = [saved(picture(mode), "PNG") for mode in ("1", "L", "LA", "P", "RGB", "RGBA")]
    files += [saved(picture().quantize(4), "PNG", bits=2), saved(picture("P"), "PNG", transparency=15)]
    files += [saved(picture("L"), "PNG", transparency=128)]
    files += [
        png_by_hand(values(5, 7, n, dtype=np.uint16, high=65535), kind, 16) for n, kind in ((1, 0), (3, 2), (4, 6))
    ]
    for chunk in ((b"gAMA", struct.pack(">I", 45455)), (b"sRGB", b"\0")):
        files.append(png_by_hand(np.asarray(picture()), 2, 8, chunk))
    for file in files:
        yield from (call("DecodePng", file, channels=channels) for channels in (0, 1, 3, 4))
        yield call("DecodePng", file, dtype=np.uint16)
    yield call("DecodePng", JPEG)
    yield refused("PNG", "DecodePng", cut(PNG, 200))
    yield refused("channels", "DecodePng", PNG, channels=2)


def others():
    yield from (
        call("DecodeGif", file) for file in (GIF, MOVING_GIF, JPEG, PNG, saved(picture("P"), "GIF", transparency=15))
    )
    yield refused("GIF", "DecodeGif", cut(GIF, 100))
    for mode in ("L", "RGB", "RGBA"):
        yield from (call("DecodeBmp", saved(picture(mode), "BMP"), channels=channels) for channels in (0, 3, 4))
        for lossless in (False, True):
            yield call("DecodeWebP", saved(picture(mode), "WEBP", lossless=lossless))
    yield refused("BMP", "DecodeBmp", cut(BMP, 100))
    yield refused("BMP", "DecodeBmp", saved(picture("1"), "BMP"))
    yield refused("PNG", "DecodeBmp", PNG)
    yield call("DecodeWebP", animation("WEBP", "RGB", lossless=True))
    yield refused("channels", "DecodeWebP", WEBP, channels=4)
    for file in (JPEG, PNG, MOVING_GIF, BMP):
        yield from (call("DecodeImage", file, dtype=dtype) for dtype in (np.uint8, np.uint16, np.float32))
    yield from (
        call("DecodeImage", file, expand_animations=expand) for file in (MOVING_GIF, WEBP) for expand in (False, True)
    )
    yield refused("channels", "DecodeImage", GIF, channels=1)
    yield refused("not a JPEG", "DecodeImage", np.bytes_(b"text"))
    yield refused("empty", "DecodeImage", Constant(b""))
    yield refused("scalar", "DecodeImage", np.array([PNG]))


def encoders():
    def as_jpeg(tf, file):
        return [tf.io.decode_jpeg(file)]

    def as_png(dtype):
        return lambda tf, files: [tf.io.decode_png(tf.reshape(files, [-1])[-1], dtype=dtype), tf.shape(files)]

    colours, gray = np.asarray(picture()), np.asarray(picture("L"))[..., None]
    settings = [{"quality": 0}, {"progressive": True}, {"optimize_size": True}, {"chroma_downsampling": False}]
    for attrs in ({}, {"density_unit": "cm", "xmp_metadata": "<x/>"}, *settings):
        yield from (call("EncodeJpeg", image, **attrs).but(then=as_jpeg) for image in (colours, gray))
    yield from (call("EncodeJpegVariableQuality", colours, quality).but(then=as_jpeg) for quality in (30, 100))
    yield refused("quality", "EncodeJpegVariableQuality", colours, 101)
    yield refused("format", "EncodeJpeg", colours, format="grayscale")
    yield refused("channels", "EncodeJpeg", colours[..., :2])
    for dtype in (np.uint8, np.uint16):
        for shape, level in (((5, 4, 1), -1), ((5, 4, 2), 0), ((2, 3, 5, 4, 3), 9), ((1, 1, 4), 1)):
            image = values(*shape, dtype=dtype, high=np.iinfo(dtype).max)
            yield call("EncodePng", image, compression=level).but(then=as_png(dtype))
    yield refused("pixels", "EncodePng", colours[:0])
    yield refused("channels", "EncodePng", values(2, 2, 5, dtype=np.uint8))


def cases():
    return [case.but(exact=True) for case in (*jpegs(), *pngs(), *others(), *encoders())]
