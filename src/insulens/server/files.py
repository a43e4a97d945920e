"""Responses for the pages' static files and for files inside an inspection."""

import os
from functools import cache
from pathlib import Path

from fastapi import APIRouter, HTTPException, Response

_STATIC_DIRECTORY = Path(__file__).with_name("static")
# `mimetypes` reads the Windows registry, which often maps .js to text/plain.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".jpg": "image/jpeg",
}

static_router = APIRouter()


@static_router.get("/static/{name:path}")
async def serve_static_file(name: str) -> Response:
    if (content := _load_static_files().get(name)) is None:
        raise HTTPException(404, "no such file")
    return build_file_response(name, content)


def build_file_response(name: str, content: bytes) -> Response:
    """Return `content` with the media type of the file name `name`."""
    media_type = _MEDIA_TYPES.get(Path(name).suffix, "application/octet-stream")
    return Response(content, media_type=media_type)


def is_contained_file(directory: Path, path: Path) -> bool:
    """Return True if `path` is a file inside `directory`, also after resolving links."""
    return os.path.isfile(path) and path.resolve().is_relative_to(directory.resolve())


def read_contained_file(directory: Path, path: Path) -> bytes:
    """Read `path`. It is an HTTP 404 error if `is_contained_file` is False."""
    if not is_contained_file(directory, path):
        raise HTTPException(404, "no such file in this inspection")
    return path.read_bytes()


@cache
def _load_static_files() -> dict[str, bytes]:
    paths = _STATIC_DIRECTORY.glob("*/*.*")
    return {path.relative_to(_STATIC_DIRECTORY).as_posix(): path.read_bytes() for path in paths}
