"""The routes of the review page. Photos are requested by id, so no request can specify a path."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Query, Request, Response

from insulens.inspection.aggregation.result import PhotoSummary
from insulens.inspection.reporting.outputs import REPORT_FILE_NAME
from insulens.inspection.storage.crops import CROPS_DIRECTORY_NAME
from insulens.server.access import AccessPolicy
from insulens.server.app import build_json_response, create_base_app
from insulens.server.files import (
    build_file_response,
    read_contained_file,
    serve_static_file,
    static_router,
)
from insulens.server.review import images
from insulens.server.review.actions import ACTION_DECODER
from insulens.server.review.service import ReviewService
from insulens.server.uploads import read_json_body
from insulens.system.errors import UnreadableError
from insulens.system.parallel import create_thread_pool

DATASET_DIRECTORY_NAME = "dataset"
BoxQuery = Annotated[tuple[float, float, float, float] | None, Query()]


def _get_service(request: Request) -> ReviewService:
    return request.app.state.get_review_service(**request.path_params)


Service = Annotated[ReviewService, Depends(_get_service)]
review_router = APIRouter()
"""Its application must have the lifespan `run_decoder_pool`, and set `state.get_review_service` to
a function of the path parameters."""
review_router.include_router(static_router)


@asynccontextmanager
async def run_decoder_pool(app: FastAPI) -> AsyncIterator[None]:
    with create_thread_pool() as app.state.decoder_pool:
        yield


def create_review_app(service: ReviewService, policy: AccessPolicy) -> FastAPI:
    """Create the application of `insulens review`."""
    app = create_base_app(policy, run_decoder_pool, serves_pages=True)
    app.state.get_review_service = lambda **_: service
    app.include_router(review_router)
    return app


@review_router.get("/")
async def get_review_page() -> Response:
    return await serve_static_file("review/index.html")


@review_router.get("/api/result")
def get_result(service: Service, since: str = "") -> Response:
    return build_json_response(service.get_update(since))


@review_router.post("/api/actions")
async def submit_action(service: Service, request: Request) -> Response:
    action = await read_json_body(request, ACTION_DECODER)
    return build_json_response(await asyncio.to_thread(service.submit_action, action))


@review_router.post("/api/export")
def export_dataset(service: Service) -> Response:
    dataset_directory = service.directory / DATASET_DIRECTORY_NAME
    photo_count = service.session.export_dataset(dataset_directory)
    return build_json_response({"photo_count": photo_count, "directory": str(dataset_directory)})


@review_router.get("/api/photo")
async def get_photo(service: Service, request: Request, id: str) -> Response:
    return await _encode_image(
        request.app.state.decoder_pool,
        lambda: images.encode_photo(service.session, _find_photo(service, id)),
    )


@review_router.get("/api/thumbnail")
async def get_thumbnail(
    service: Service, request: Request, photo: str, box: BoxQuery = None
) -> Response:
    return await _encode_image(
        request.app.state.decoder_pool,
        lambda: images.encode_thumbnail(service.session, _find_photo(service, photo), box),
    )


@review_router.get("/api/crop")
def get_crop(service: Service, photo: str, box: BoxQuery = None) -> Response:
    findings = service.session.result.findings
    for finding in filter(None, map(findings.get, _find_photo(service, photo).finding_ids)):
        for occurrence in finding.occurrences:
            if (occurrence.photo_id, tuple(occurrence.box)) == (photo, box):
                return _serve_crop(service, service.session.ensure_crop(occurrence).name)
    raise HTTPException(404, "no such occurrence: reload the page")


@review_router.get("/api/previous-crop")
def get_previous_crop(service: Service, name: str) -> Response:
    if name not in service.session.result.previous_crops:
        raise HTTPException(404, "no such crop of the previous flight")
    return _serve_crop(service, service.session.ensure_previous_crop(name).name)


@review_router.get(f"/{CROPS_DIRECTORY_NAME}/{{stem}}.jpg")
def get_report_image(service: Service, stem: str) -> Response:
    return _serve_crop(service, f"{stem}.jpg")


@review_router.get(f"/{REPORT_FILE_NAME}")
def get_report(service: Service) -> Response:
    return build_file_response(REPORT_FILE_NAME, service.read_output(REPORT_FILE_NAME))


@review_router.get("/downloads/{name}")
def download_file(service: Service, name: str, include_open: bool = False) -> Response:
    response = build_file_response(name, service.read_download(name, include_open))
    response.headers["Content-Disposition"] = f'attachment; filename="{name}"'
    return response


def _find_photo(service: ReviewService, photo_id: str) -> PhotoSummary:
    if (photo := service.session.result.photos.get(photo_id)) is None:
        raise HTTPException(404, "no such photo: reload the page")
    return photo


async def _encode_image(pool: Executor, encode: Callable[[], bytes]) -> Response:
    """Run `encode` in `pool`, whose size limits the memory of the decoded photos."""
    try:
        return Response(await asyncio.wrap_future(pool.submit(encode)), media_type="image/jpeg")
    except UnreadableError as error:
        raise HTTPException(404, str(error)) from None


def _serve_crop(service: ReviewService, name: str) -> Response:
    path = service.directory / CROPS_DIRECTORY_NAME / name
    return build_file_response(name, read_contained_file(service.directory, path))
