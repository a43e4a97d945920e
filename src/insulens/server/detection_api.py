"""The HTTP API of the detector."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import IO, Annotated, Any

import msgspec
from fastapi import FastAPI, HTTPException, Query, Request, Response

from insulens.core.records import PhotoResult
from insulens.media.photos import TooLargeError
from insulens.runtime.detector import Detector
from insulens.runtime.streaming import InputFrame, detect_frame
from insulens.server.access import AccessPolicy
from insulens.server.app import build_json_response, create_base_app
from insulens.server.uploads import open_upload
from insulens.system.errors import UnreadableError
from insulens.system.parallel import create_thread_pool, get_cpu_count

MAX_QUEUE_LENGTH = 64
"""The number of requests that can wait for a CPU. Others are rejected before their body is read."""
_BINARY_SCHEMA = {"type": "string", "format": "binary"}
_FORM_SCHEMA = {"type": "object", "properties": {"file": _BINARY_SCHEMA}}
_REQUEST_BODY = {
    "required": True,
    "content": {
        "application/octet-stream": {"schema": _BINARY_SCHEMA},
        "multipart/form-data": {"schema": _FORM_SCHEMA},
    },
}
(_RECORD_SCHEMA,), _COMPONENT_SCHEMAS = msgspec.json.schema_components(
    [PhotoResult], ref_template="#/components/schemas/{name}"
)
_RECORD_BODY = {"content": {"application/json": {"schema": _RECORD_SCHEMA}}}
_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"description": "The photo's record.", **_RECORD_BODY},
    400: {"description": "An invalid parameter, or a form without exactly one file."},
    413: {"description": "Too many bytes or pixels."},
    422: {"description": "Not a readable photo: see the record's `error`.", **_RECORD_BODY},
    503: {"description": "The queue is full: retry after `Retry-After` seconds."},
}


def create_detection_app(
    detector: Detector, policy: AccessPolicy, max_queue_length: int = MAX_QUEUE_LENGTH
) -> FastAPI:
    """Create the application of `insulens serve`, which processes one photo on each CPU."""
    pool, detector = create_thread_pool(), detector.with_thread_count(1)
    request_slots = asyncio.Semaphore(get_cpu_count() + max_queue_length)

    @asynccontextmanager
    async def run_lifespan(_: FastAPI) -> AsyncIterator[None]:
        with pool:
            yield

    app = create_base_app(policy, run_lifespan, serves_pages=False)

    # `name` determines the OpenAPI operation id, on which generated clients depend.
    @app.post(
        "/detect", name="detect", responses=_RESPONSES, openapi_extra={"requestBody": _REQUEST_BODY}
    )
    async def detect_photo(
        request: Request,
        name: Annotated[
            str | None, Query(description="The record's `path`; by default the file's name.")
        ] = None,
        min_score: Annotated[
            float | None,
            Query(ge=0, le=1, description="The minimum score to report; by default the model's."),
        ] = None,
    ) -> Response:
        """Detect strings and defects in one photo, sent as the body or as a form's file."""
        if request_slots.locked():
            raise HTTPException(503, "the request queue is full: retry", {"Retry-After": "1"})
        async with request_slots, open_upload(request) as (file, filename):
            photo_name = name or filename or "upload"
            return await asyncio.wrap_future(
                pool.submit(_process_upload, detector, file, photo_name, min_score)
            )

    @app.get("/health", name="health", openapi_extra={"security": []})
    async def get_health() -> dict[str, str]:
        """Respond immediately, even under load. Requires no token."""
        return {"status": "ok"}

    @app.get("/model", name="model")
    async def describe_model() -> Response:
        """Return the model's name, inference mode, class roles and thresholds."""
        card = detector.card
        thresholds = {label: card.get_threshold(label) for label in card.classes}
        summary = {"name": card.name, "mode": detector.mode, "fingerprint": detector.fingerprint}
        return build_json_response(summary | {"roles": card.roles, "thresholds": thresholds})

    # FastAPI caches the document that it builds, and does not support msgspec types.
    document = app.openapi()
    components = document.setdefault("components", {})
    components.setdefault("schemas", {}).update(_COMPONENT_SCHEMAS)
    if policy.token:
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
    return app


def _process_upload(
    detector: Detector, file: IO[bytes], name: str, min_score: float | None
) -> Response:
    file.seek(0)
    try:
        return build_json_response(detect_frame(detector, InputFrame(name, file.read()), min_score))
    except UnreadableError as error:
        status_code = 413 if isinstance(error, TooLargeError) else 422
        return build_json_response(PhotoResult(path=name, error=str(error)), status_code)
