"""Storage of a second ONNX model, the refiner, at the end of an ONNX file.

The trailer is a protobuf field that ONNX does not define, so other tools load the main model and
skip it. Its content is the refiner's bytes, their count as 8 little-endian bytes, and `_MAGIC`.
"""

_MAGIC = b"insulens-refiner-1"
_FIELD_TAG = b"\xc2\x3e"
"""Field number 1000, length-delimited."""
_VARINT_SIZE, _COUNT_SIZE = 5, 8


def append_refiner(model_bytes: bytes, refiner_bytes: bytes) -> bytes:
    """Return the serialized ONNX model `model_bytes` with `refiner_bytes` as its trailer."""
    content = refiner_bytes + len(refiner_bytes).to_bytes(_COUNT_SIZE, "little") + _MAGIC
    # The varint is padded to a fixed size, so that the trailer can be parsed from its end.
    digits = [len(content) >> 7 * index & 0x7F for index in range(_VARINT_SIZE)]
    length = bytes([*(digit | 0x80 for digit in digits[:-1]), digits[-1]])
    return model_bytes + _FIELD_TAG + length + content


def split_refiner(file_bytes: bytes) -> tuple[bytes, bytes]:
    """Invert `append_refiner`. The second result is empty if the file has no trailer."""
    if not file_bytes.endswith(_MAGIC):
        return file_bytes, b""
    stop = len(file_bytes) - len(_MAGIC) - _COUNT_SIZE
    start = stop - int.from_bytes(file_bytes[stop : stop + _COUNT_SIZE], "little")
    return file_bytes[: start - _VARINT_SIZE - len(_FIELD_TAG)], file_bytes[start:stop]
