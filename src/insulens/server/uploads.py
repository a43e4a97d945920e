"""Request bodies, with a size limit and a read timeout."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from tempfile import SpooledTemporaryFile
from typing import IO

import msgspec
from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.types import Message

MAX_UPLOAD_BYTES = 128 * 2**20
_MAX_JSON_BYTES = 2**20
_MAX_BUFFERED_BYTES = 2**20
"""A larger upload is spooled to an anonymous temporary file, as Starlette does for forms."""
_READ_TIMEOUT_SECONDS = 30


def limit_body_size(request: Request, max_bytes: int) -> Request:
    """Wrap `request` so that reading more than `max_bytes` raises, even without Content-Length."""
    size_error = HTTPException(413, f"the body exceeds {max_bytes // 2**20} MiB: reduce its size")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise size_error
    received_bytes = 0

    async def receive_message() -> Message:
        nonlocal received_bytes
        try:
            async with asyncio.timeout(_READ_TIMEOUT_SECONDS):
                message = await request.receive()
        except TimeoutError:
            detail = f"no data arrived for {_READ_TIMEOUT_SECONDS} s: send the request again"
            raise HTTPException(408, detail) from None
        received_bytes += len(message.get("body", b""))
        if received_bytes > max_bytes:
            raise size_error
        return message

    return Request(request.scope, receive_message)


async def read_json_body[Body](request: Request, decoder: msgspec.json.Decoder[Body]) -> Body:
    """Decode the body of `request`. An invalid body is an HTTP 400 error."""
    try:
        return decoder.decode(await limit_body_size(request, _MAX_JSON_BYTES).body())
    except msgspec.DecodeError as error:
        raise HTTPException(400, f"invalid request body: {error}") from None


@asynccontextmanager
async def open_upload(request: Request) -> AsyncIterator[tuple[IO[bytes], str | None]]:
    """Yield the file and its name: a form's only file, in any field, or else the whole body."""
    request = limit_body_size(request, MAX_UPLOAD_BYTES)
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        async with request.form(max_files=1, max_fields=4) as form:
            files = [part for _, part in form.multi_items() if isinstance(part, UploadFile)]
            if not files:
                raise HTTPException(400, "the form has no file: send one, as curl -F file=@PHOTO")
            yield files[0].file, files[0].filename
    else:
        with SpooledTemporaryFile(_MAX_BUFFERED_BYTES) as file:
            async for chunk in request.stream():
                file.write(chunk)
            yield file, None
