"""Completeness checks for containers whose declared duration cannot show a truncation.

FFmpeg estimates the duration of an MPEG stream from its last packet, which may be audio, and it
ignores the declared duration of a truncated ASF (WMV) file.
"""

import io
import re
import struct
from pathlib import Path

_TRANSPORT_STREAM_PATTERN = re.compile(rb"(.{4})?(?:\x47.{187}(?(1).{4})){2}\x47", re.DOTALL)
"""Three sync bytes. An M2TS packet has a 4-byte prefix."""
_PACK_START_CODE = b"\0\0\1\xba"
_ASF_FILE_PROPERTIES_GUID = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_BLOCK_BYTES = 2**16


def is_stream_complete(path: Path) -> bool | None:
    """Return whether the container at `path` is complete; None if its duration must decide."""
    with path.open("rb") as file:
        header, file_size = file.read(_BLOCK_BYTES), file.seek(0, io.SEEK_END)
        file.seek(max(file_size - _BLOCK_BYTES, 0))
        tail = file.read()
    if match := _TRANSPORT_STREAM_PATTERN.match(header):
        return file_size % (192 if match[1] else 188) == 0 and tail[-188] == 0x47
    if header.startswith(_PACK_START_CODE):
        # The last packet must end with the file, or with the 4-byte end code.
        for packet in re.finditer(rb"\0\0\x01[\xbd-\xef](?=(..))", tail, re.DOTALL):
            if len(tail) - packet.end() - 2 - int.from_bytes(packet[1]) in (0, 4):
                return True
        return False
    offset = header.find(_ASF_FILE_PROPERTIES_GUID, 0, len(header) - 48)
    if offset >= 0 and struct.unpack_from("<40xQ", header, offset)[0] > file_size:
        return False
    return None
