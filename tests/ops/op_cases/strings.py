"""Strings: cutting, joining, patterns, numbers as text, encodings and hashes."""

import base64
import gzip
import zlib

import numpy as np

from .language import ALL, FLOATS, INTEGERS, SPECIAL, call, each_dtype, refused, values

L = np.int64


def S(texts):
    """Nested lists of `str` or `bytes` as an array of byte strings."""
    encode = np.frompyfunc(lambda text: text.encode() if isinstance(text, str) else text, 1, 1)
    return np.asarray(encode(np.array(texts, object))).astype("S")


LINES = S(["The cat,  sat. ", "", "  naïve\tCAFÉ\vdon't\n", "one", ",a,,b,", "ΟΔΟΣ straße 漢字 😀", " "])
GRID, NONE = S([["a", "bb", ""], ["", "dé", "fff"]]), S([])
BROKEN = S([b"a\xffb", b"\xe2\x82", b"\x01ok\xf0\x9f\x98", b"\xed\xa0\x80z", "né"])
SHAPES = (LINES, GRID, NONE, S("Scalar é"))
LENGTHS = S([("The quick brown fox jumps. " * 12)[:length] for length in (*range(70), 127, 128, 129, 192, 300)])


def marked(case):
    """The case with a mark after each string that it gives, since NumPy would drop a zero byte at the end."""
    return case.but(then=lambda _, strings: [strings + "."])


def measures():
    for texts in SHAPES:
        for op in ("StringLower", "StringUpper"):
            yield from (call(op, texts, encoding=encoding) for encoding in ("", "utf-8"))
        yield call("StringStrip", texts)
        yield from (call("StringLength", texts, unit=unit) for unit in ("BYTE", "UTF8_CHAR"))
    yield refused("latin", "StringLower", LINES, encoding="latin")

    words = S(["héllo wörld", "漢字かな", "abcde"])
    for unit in ("BYTE", "UTF8_CHAR"):
        yield from (
            call("Substr", words, *bounds, unit=unit) for bounds in ([0, 3], [4, 99], [-3, 2], [-2, 9], [1, -1])
        )
        yield call("Substr", words, L([[0], [2]]), L([[1], [2]]), unit=unit)
        yield call("Substr", words, [1, 2, 3], [3, 2, 0], unit=unit)
        yield call("Substr", S("héllo"), [0, 1, 5], [2, 2, 2], unit=unit)
        yield call("Substr", NONE, 1, 1, unit=unit)
        yield from (refused("out of range", "Substr", words, at, 1, unit=unit) for at in (6, -6))
    yield refused("the same", "Substr", words, [0, 0, 0], 1)


def cuts():
    for delimiter in (" ", ", ", ""):
        yield from (call("StringSplit", LINES, S(delimiter), skip_empty=skips) for skips in (True, False))
    for separator in ("", ",", ",  ", "é"):
        yield from (call("StringSplitV2", LINES, S(separator), maxsplit=cuts) for cuts in (-1, 0, 1, 3))
    for op in ("StringSplit", "StringSplitV2"):
        yield call(op, NONE, S(" "))
        yield refused("rank 1", op, GRID, S(" "))

    def ngrams(widths, pad_width, keeps=False, tokens=None, splits=(0, 4, 4, 5, 7)):
        tokens = S(list("abcdefg")) if tokens is None else tokens
        pads = {"left_pad": "<", "right_pad": ">>", "pad_width": pad_width, "preserve_short_sequences": keeps}
        return call("StringNGrams", tokens, np.array(splits), separator="|", ngram_widths=widths, **pads)

    for widths in ([1], [2, 3], [5]):
        yield from (ngrams(widths, pad_width, keeps) for pad_width in (0, 1, -1) for keeps in (False, True))
    yield ngrams([2], -1, tokens=NONE, splits=np.int32([0, 0]))
    yield ngrams([0], 0).but(error="positive")
    yield ngrams([2], 0, splits=(0, 9)).but(error="do not fit")


def joins():
    yield call("StringJoin", (GRID, S("-"), GRID[::-1]), separator=", ")
    yield call("StringJoin", (S("a"),))
    yield call("StringJoin", (NONE, S("a")))
    yield refused("the same", "StringJoin", (GRID, GRID[0]))
    yield from (call("Add", GRID, other) for other in (GRID, GRID[0], GRID[:, :1], S("!")))
    yield refused("broadcast", "Add", GRID, LINES)

    cube = values(2, 3, 2, dtype=np.bytes_)
    for axes in (0, [-1], [0, 2], [2, 0], [1, 0, 2], []):
        yield from (call("ReduceJoin", cube, axes, keep_dims=keeps, separator="-") for keeps in (False, True))
    yield call("ReduceJoin", GRID[:, :0], 1)
    yield refused("axis 3", "ReduceJoin", cube, 3)
    yield refused("twice", "ReduceJoin", cube, [0, -3])

    op = "UnsortedSegmentJoin"
    yield call(op, GRID, [1, 1], 3, separator="+")
    yield call(op, GRID, L([[2, 0, 2], [0, 2, 0]]), L(3), separator="+")
    yield call(op, NONE, [], 2)
    yield from (refused("out of range", op, GRID, ids, 2) for ids in ([0, 2], [-1, 0]))


PATTERNS = [
    *(r"\w+", r"\W", r"\s+", r"\S\S", r"\d|[^\D]", r"\b", r"\Ba", r"x*", r"", r"^|$", r".", r"(?s).", r"(?i)é|the"),
    *(r"\pL+", r"\p{Greek}", r"[\P{Lu}\d]", r"\p{^L}", r"[[:punct:][:upper:]]", r"[[^,]", r"[]a]", r"[a&&b~~-]"),
    *(r"a{,2}", r"t{1,2}", r"\Q.\E|\x2c|\x{e9}|\141", r"\<|\>|\'", r"(?P<word>c.t)", r"(?U)[a-z]+", r"(?m)\z|\t$"),
    r"""[!"#$%&()\*\+,-\./:;<=>?@\[\\\]^_`{|}~\']""",
]


def patterns():
    texts = np.concatenate([LINES, S(["a{,2} [x] <&~> 3٣", "catt"])])
    for pattern in PATTERNS:
        yield call("StaticRegexReplace", texts, pattern=pattern, rewrite=r"<\0>")
    for everywhere in (True, False):
        yield call("RegexReplace", GRID, S(r"(.)(b)?"), S(r"\2\\\1"), replace_global=everywhere)
        yield call("StaticRegexReplace", texts, pattern="a*", rewrite="-", replace_global=everywhere)
    yield call("RegexReplace", S("abc"), S("b"), S(r"\1"))
    yield call("RegexReplace", NONE, S("b"), S(""))
    for pattern in ("o|one", r"\w*", "(?s).*t.*", ""):
        yield call("RegexFullMatch", LINES, S(pattern))
        yield call("StaticRegexFullMatch", LINES, pattern=pattern)
    for pattern in ("(", "a)(b", "[a", "*a", r"\1", "(?=a)", "a{1001}", "[b-a]", "\\"):
        yield refused("pattern", "RegexFullMatch", LINES, S(pattern))


def numbers():
    yield from each_dtype(ALL, lambda dtype: call("AsString", values(2, 3, dtype=dtype, low=-120, high=120)))
    floats = np.concatenate([SPECIAL, np.float32([123456.5, 1234567, 0.0001, 0.00001234, 99999.95, 2.5])])
    for notation in ({}, {"scientific": True}, {"shortest": True}):
        yield from (call("AsString", floats, precision=digits, **notation) for digits in (-1, 0, 3))
        yield call("AsString", floats, precision=0, fill="#", **notation)
    for fill in ("", " ", "+", "-", "0"):
        for array in (floats, L([0, -7, 2**63 - 1, -(2**63)]), np.uint64([3, 2**64 - 1]), GRID):
            yield call("AsString", array, width=9, fill=fill)
    yield call("AsString", values(0))
    yield refused("precision", "AsString", [1], precision=2)
    yield refused("fill", "AsString", [1], fill="x")
    yield refused("both", "AsString", floats, scientific=True, shortest=True)

    op = "StringToNumber"
    for dtype in (np.int32, np.int64, np.uint32, np.uint64):
        yield call(op, S([["0", " 12 "], ["+7", str(np.iinfo(dtype).max)]]), out_type=dtype)
        yield from (refused("valid", op, S(text), out_type=dtype) for text in ("1.0", "", str(np.iinfo(dtype).max + 1)))
    texts = S(["1.5", "-.5e1", " 3. ", "inf", "-Infinity", "NaN", "1e400", "0x1F", "+2", "0.1"])
    yield from (call(op, texts, out_type=dtype).but(exact=True) for dtype in (np.float32, np.float64))
    yield call(op, NONE)
    yield from (refused("valid", op, S(text)) for text in ("1,5", "", "1 2"))

    op, template = "StringFormat", {"template": "<{}>", "placeholder": "{}"}
    # TensorFlow shows complex numbers as question marks.
    yield from each_dtype(
        [*FLOATS, *INTEGERS, np.bool_, np.bytes_], lambda dtype: call(op, (values(2, 2, dtype=dtype),), **template)
    )
    yield from (call(op, (values(3, 7, 2, dtype=np.int32),), summarize=edge) for edge in (-1, 0, 1, 2, 3))
    yield call(op, (floats, LINES, S("it's"), 4, values(2, 0)), template="%s and %s%s, %s %s", summarize=-1)


def comma_separated():
    op, defaults = "DecodeCSV", (np.int32([7]), np.float32([]), S(["none"]), L(3), np.float64([0.5]))
    yield call(op, S([['1, 2.5,"a,""b""",4,1e3', ",-1,,,"], ['"3",0,x y ,9,', "\n2,1,z,1,2"]]), defaults)
    yield call(op, S('NA;1;"q;NA;2'), defaults, field_delim=";", use_quote_delim=False, na_value="NA")
    yield call(op, S(["a,1,b,2.5,c", ",,,3"]), defaults[:2], select_cols=[1, 3])
    yield call(op, NONE, defaults)
    for text, line in {
        "fields": "1,2",
        "missing": "1,,a,1,1",
        "valid": "x,1,a,1,1",
        "doubled": '1,1,a"b,1,1',
        "never closed": '1,1,"a,1,1',
        "line end": "1,1,a,1,1\r\n",
    }.items():
        yield refused(text, op, S([line]), defaults)


def unicode():
    wide = {name: S(["añ漢😀ÿ".encode(name) + b"\xd8\x01\x01\x01"]) for name in ("UTF-16-BE", "UTF-16-LE", "UTF-32-BE")}
    wide["UTF-16"] = S([b"\xff\xfe" + "a漢".encode("UTF-16-LE")])
    for op in ("UnicodeDecode", "UnicodeDecodeWithOffsets"):
        yield from (call(op, texts, input_encoding="UTF-8", errors="strict") for texts in SHAPES)
        for errors in ("replace", "ignore"):
            yield call(op, BROKEN, input_encoding="utf8", errors=errors, Tsplits=np.int32)
            yield call(
                op, BROKEN, input_encoding="UTF-8", errors=errors, replacement_char=63, replace_control_characters=True
            )
        yield from (call(op, texts, input_encoding=name) for name, texts in wide.items())
        yield from (call(op, BROKEN, input_encoding=name) for name in ("US-ASCII", "ISO-8859-1"))
        yield refused("invalid character", op, BROKEN, input_encoding="UTF-8", errors="strict")
        yield refused("klingon", op, LINES, input_encoding="klingon")
    for name in ("UTF-8", "UTF-16-BE", "UTF-32-BE"):
        for errors in ("replace", "ignore"):
            yield call("UnicodeTranscode", BROKEN, input_encoding="UTF-8", output_encoding=name, errors=errors)
            yield call(
                "UnicodeEncode", [97, 0x110000, 0x1F600, -1, 233], L([0, 3, 3, 5]), output_encoding=name, errors=errors
            )
    yield call("UnicodeEncode", [0xD800, 0xFFFE, 0xFDD0, 65], [0, 4], output_encoding="UTF-8", replacement_char=63)
    yield call("UnicodeTranscode", wide["UTF-16-BE"], input_encoding="UTF-16-BE", output_encoding="UTF-8")
    yield refused(
        "invalid", "UnicodeTranscode", BROKEN, input_encoding="UTF-8", output_encoding="UTF-8", errors="strict"
    )
    yield refused("code point", "UnicodeEncode", [-5], L([0, 1]), output_encoding="UTF-8", errors="strict")
    yield refused("do not fit", "UnicodeEncode", [65], L([0, 2]), output_encoding="UTF-8")
    yield call("UnicodeScript", [*map(ord, "a1 ЖΩא漢かカ한กअ😀\u0301"), -1, 0xD800, 0x10FFFF, 0x110000])
    yield call("UnicodeScript", np.arange(0x500, dtype=np.int32).reshape(-1, 2))


def binary():
    yield from (call("EncodeBase64", texts, pad=pad) for texts in (BROKEN, *SHAPES) for pad in (False, True))
    encoded = [base64.urlsafe_b64encode(text) for text in (*BROKEN, *LINES)]
    yield from (call("DecodeBase64", S([text.rstrip(end) for text in encoded])) for end in (b"", b"="))
    yield from (refused("base64", "DecodeBase64", S(text)) for text in ("a+b/", "abcde", "a=bc"))

    for kind, compress in {"": bytes, "ZLIB": zlib.compress, "GZIP": lambda text: gzip.compress(text, mtime=0)}.items():
        # NumPy drops zero bytes from the end, as gzip's length has, so the length must fill its field.
        texts = [b"ab" * (1 << 23) + b"c"] if kind == "GZIP" else [b"first", b"second" * 9]
        yield call("DecodeCompressed", S([compress(text) for text in texts]), compression_type=kind)
    yield refused("decompressed", "DecodeCompressed", LINES[:1], compression_type="ZLIB")

    raw = S([[bytes(range(1, 17))], [bytes(range(33, 49))]])
    for little in (True, False):
        for op, *length in (["DecodeRaw"], ["DecodePaddedRaw", 8], ["DecodePaddedRaw", 24]):
            dtypes = [*FLOATS, *INTEGERS, np.complex64]
            cases = [call(op, raw, *length, out_type=dtype, little_endian=little) for dtype in dtypes]
            yield from (case.but(exact=True, optional=True) for case in cases)
    yield from (call("DecodeRaw", texts, out_type=np.int16) for texts in (S(["", ""]), NONE, S("ab")))
    yield call("DecodePaddedRaw", LINES, 4, out_type=np.uint8)
    yield refused("equally long", "DecodeRaw", LINES, out_type=np.uint8)
    yield refused("3 bytes", "DecodeRaw", S("abc"), out_type=np.int16)
    yield refused("3 bytes", "DecodePaddedRaw", LINES, 3, out_type=np.int16)

    yield from each_dtype(ALL, lambda dtype: call("SerializeTensor", values(2, 3, dtype=dtype)))
    yield from (call("SerializeTensor", array) for array in (values(), values(0, 2), S("")))
    floats = b"\x08\x01\x12\x04\x12\x02\x08\x02\x22\x08" + np.float32([1.5, -2]).tobytes()
    yield call("ParseTensor", S(floats), out_type=np.float32)
    yield call("ParseTensor", S(b"\x08\x07\x12\x04\x12\x02\x08\x03\x42\x01a\x42\x02bc"), out_type=np.bytes_)
    yield refused("int32", "ParseTensor", S(floats), out_type=np.int32)
    yield refused("serialized", "ParseTensor", S(floats[:-2]), out_type=np.float32)


def hashes():
    for texts in (LENGTHS, BROKEN, *SHAPES):
        for count in (10, 2**63 - 1):
            yield from (call(op, texts, num_buckets=count) for op in ("StringToHashBucket", "StringToHashBucketFast"))
            yield call("StringToHashBucketStrong", texts, num_buckets=count, key=[133, -(2**62)])
    yield refused("key", "StringToHashBucketStrong", LINES, num_buckets=3, key=[1])
    method = S("farmhash64")
    yield from each_dtype(ALL, lambda dtype: call("Fingerprint", values(3, 5, 2, dtype=dtype), method))
    yield from (call("Fingerprint", data, method) for data in (LENGTHS, GRID[:, :1], values(0, 2), values(2, 0)))
    yield refused("farmhash64", "Fingerprint", LINES, S("md5"))
    yield refused("", "Fingerprint", S("a"), method)


def crosses():
    indices, shapes = (L([[0, 0], [0, 1], [2, 0]]), L([[0, 0], [1, 0], [2, 0], [2, 1]])), (L([3, 2]), L([3, 2]))
    sparse, dense = (
        (S(["a", "b", "c"]), L([5, -6, 2**40, 8])),
        (S([["x", "y"], ["z", ""], ["u", "v"]]), L([[1], [2], [3]])),
    )
    joined = {"hashed_output": False, "num_buckets": 0, "hash_key": 0}
    hashed = [{"hashed_output": True, "num_buckets": count, "hash_key": 956888297470} for count in (0, 100)]
    for inputs in ((indices, sparse, shapes, dense), (indices, sparse, shapes, ()), ((), (), (), dense)):
        yield call("SparseCross", *inputs, **joined, out_type=np.bytes_, internal_type=L)
        yield from (call("SparseCross", *inputs, **how, out_type=L, internal_type=L) for how in hashed)
        yield call("SparseCrossV2", *inputs, S("/"))
        yield call("SparseCrossHashed", *inputs, L(0), np.False_, L([3, 4]))
    texts = (indices[:1], sparse[:1], shapes[:1], dense[:1])
    yield call("SparseCross", *texts, **joined, out_type=np.bytes_, internal_type=np.bytes_)
    yield call("SparseCrossHashed", indices, sparse, shapes, dense[:1], L(1000), np.True_, L([3, 4]))
    yield refused("equally many", "SparseCrossV2", indices, sparse, shapes, (GRID,), S("/"))

    ragged = ((S(["p", "q", "r", "s"]), L([1, 2, 3])), (L([0, 2, 3, 4]), L([0, 1, 1, 3])))
    inputs = (*ragged, indices[:1], sparse[:1], shapes[:1], dense)
    yield call("RaggedCross", *inputs, input_order="RDSRD", **joined, out_values_type=np.bytes_, out_row_splits_type=L)
    yield from (
        call("RaggedCross", *inputs, input_order="DRRDS", **how, out_values_type=L, out_row_splits_type=L)
        for how in hashed
    )
    yield refused(
        "input_order", "RaggedCross", *inputs, input_order="RS", **hashed[0], out_values_type=L, out_row_splits_type=L
    )


def ordinary():
    """The ops that only move or compare elements."""
    mask = np.array([[True, False, True], [False, False, True]])
    yield from (call(op, GRID, other) for op in ("Equal", "NotEqual") for other in (GRID[::-1], S("")))
    yield from (call(op, mask, GRID, GRID[::-1]) for op in ("Select", "SelectV2"))
    yield call("GatherV2", GRID, [[2, 0]], -1)
    yield call("GatherNd", GRID, [[1, 1], [0, 2]])
    yield call("ConcatV2", (GRID, GRID[:, :1]), -1)
    yield call("Unique", GRID.ravel())
    yield call("Pad", GRID, [[1, 0], [0, 2]])
    yield call("PadV2", GRID, [[1, 0], [0, 2]], S("pad"))
    yield call("Tile", GRID, [2, 2])
    yield call("Fill", [2, 2], S("full"))
    yield call("ZerosLike", GRID)
    yield call("Transpose", GRID, [1, 0])
    yield call("ReverseV2", GRID, [1])
    yield call("OneHot", [1, 0], 3, S("on"), S("off"))
    yield call("TensorScatterUpdate", GRID, [[0, 1]], S(["new"]))
    yield refused("index 9", "GatherV2", GRID, np.int32([0] * 2000 + [9]), 0)


def cases():
    families = (measures, cuts, joins, patterns, numbers, comma_separated, unicode, binary, hashes, crosses, ordinary)
    every = [case for family in families for case in family()]
    return [marked(case) if case.op in ("SerializeTensor", "UnicodeEncode") else case for case in every]
