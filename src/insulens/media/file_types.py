"""Classification of files as photos, videos or unsupported media, by suffix or else by content."""

import re
import zipfile
from pathlib import Path
from typing import Literal

from insulens.media.photos import PHOTO_SUFFIXES, RAW_SUFFIXES

type FileType = Literal["photo", "video", "unsupported"]


def _parse_suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


VIDEO_SUFFIXES = _parse_suffixes(
    "mp4 mov m4v qt avi mkv webm mts m2ts m2t ts mpg mpeg mpe m2v vob wmv asf flv f4v 3gp 3g2 mxf "
    "ogv dv mjpg mjpeg h264 264 h265 265 hevc"
)
_UNSUPPORTED_SUFFIXES = RAW_SUFFIXES | _parse_suffixes(
    "heic heif hif avif jxl jp2 j2k jxr gif psd exr hdr tga ppm pgm pnm insp insv osv braw r3d "
    "seq csq 7z rar tar tgz"
)
"""Images and archives, which are reported as unreadable instead of being silently omitted."""
_PARTIAL_COPY_SUFFIXES = _parse_suffixes("part partial crdownload download filepart tmp icloud")
_SIDECAR_SUFFIXES = (".lrf", ".lrv", ".srt", ".thm", ".scr", ".ds_store")
"""Proxies, thumbnails and telemetry of another file."""
_SIGNATURES: dict[FileType, bytes] = {
    "photo": rb"\xff\xd8\xff|\x89PNG|II[*+]\0|MM\0[*+]|RIFF....WEBP|BM....\0\0\0\0..\0\0",
    "unsupported": (
        rb"....ftyp(hei|hev|mif1|msf1|avi[fs]|crx )|GIF8[79]a|II(U\0|R[OS])|FUJIFILM|8BPS"
        rb"|\0\0\0\x0c(jP  |JXL )|\xff\x0a|FFF\0"
    ),
    "video": (
        rb"....ftyp(?!M4A)|....(moov|mdat)|RIFF....AVI |\x1a\x45\xdf\xa3|\0\0\x01[\xba\xb3]"
        rb"|FLV\x01|\x30\x26\xb2\x75|\x06\x0e\x2b\x34"
        rb"|(?=.*\0)(.{4})?(\x47.{187}(.{4})?){3}\x47"  # The sync bytes of a transport stream.
    ),
}
_SIGNATURE_BYTES = 600


def is_sidecar(filename: str) -> bool:
    """Return whether `filename` is a proxy, thumbnail, telemetry, macOS or Office lock file."""
    return filename.startswith(("._", "~$")) or filename.lower().endswith(_SIDECAR_SUFFIXES)


def classify_file(path: Path) -> FileType | None:
    """Return the type of the regular file at `path`, or None if it cannot be a photo or video."""
    if file_type := _classify_name(path):
        return file_type
    try:
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                has_media = any(_classify_name(Path(name)) for name in archive.namelist())
            return "unsupported" if has_media else None
        with path.open("rb") as file:
            header = file.read(_SIGNATURE_BYTES)
    except (OSError, zipfile.BadZipFile):
        return "unsupported"  # Its content is unknown, so it may be a photo.
    matches = (name for name, pattern in _SIGNATURES.items() if re.match(pattern, header, re.S))
    return next(matches, None)


def _classify_name(path: Path) -> FileType | None:
    suffix = path.suffix.lower().rstrip()
    if suffix in _PARTIAL_COPY_SUFFIXES or path.name.lower().endswith(".tar.gz"):
        return _classify_name(Path(path.stem))
    if suffix in PHOTO_SUFFIXES:
        return "photo"
    if suffix in VIDEO_SUFFIXES:
        return "video"
    return "unsupported" if suffix in _UNSUPPORTED_SUFFIXES else None
