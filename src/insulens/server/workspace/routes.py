"""The routes of `insulens app`. Requests that contain a path use POST, whose origin is checked."""

import asyncio
from pathlib import Path
from typing import Annotated

import msgspec
from fastapi import APIRouter, Depends, FastAPI, Request, Response

from insulens import __version__
from insulens.server.access import AccessPolicy
from insulens.server.app import build_json_response, create_base_app
from insulens.server.files import serve_static_file, static_router
from insulens.server.review.downloads import list_downloads
from insulens.server.review.routes import review_router, run_decoder_pool
from insulens.server.uploads import read_json_body
from insulens.server.workspace.catalog import RunRequest
from insulens.server.workspace.directory_listing import ListingRequest, list_directory
from insulens.server.workspace.plan import build_result_plan
from insulens.server.workspace.preview import build_preview
from insulens.server.workspace.workspace import Workspace


class _CreateRequest(msgspec.Struct):
    name: str
    run: RunRequest


class _PathRequest(msgspec.Struct):
    path: str


def _get_workspace(request: Request) -> Workspace:
    return request.app.state.workspace


CurrentWorkspace = Annotated[Workspace, Depends(_get_workspace)]
_router = APIRouter()


def create_workspace_app(workspace: Workspace, policy: AccessPolicy) -> FastAPI:
    """Create the application of `insulens app`."""
    app = create_base_app(policy, run_decoder_pool, serves_pages=True)
    app.state.workspace = workspace
    app.state.get_review_service = lambda inspection, **_: workspace.get_service(inspection)
    app.include_router(_router)
    app.include_router(static_router)
    app.include_router(review_router, prefix="/inspections/{inspection}")
    return app


@_router.get("/")
async def get_workspace_page() -> Response:
    return await serve_static_file("workspace/index.html")


@_router.get("/api/inspections")
def list_inspections(workspace: CurrentWorkspace) -> Response:
    statuses = [workspace.get_status(name) for name in workspace.catalog.list_names()]
    directory = str(workspace.catalog.directory)
    return build_json_response(
        {"inspections": statuses, "directory": directory, "version": __version__}
    )


@_router.post("/api/inspections")
async def create_inspection(workspace: CurrentWorkspace, request: Request) -> Response:
    body = await read_json_body(request, msgspec.json.Decoder(_CreateRequest))
    name = " ".join(body.name.split())
    await asyncio.to_thread(workspace.create_inspection, name, body.run)
    return build_json_response({"name": name})


@_router.post("/api/links")
async def link_inspection(workspace: CurrentWorkspace, request: Request) -> Response:
    body = await read_json_body(request, msgspec.json.Decoder(_PathRequest))
    name = await asyncio.to_thread(workspace.catalog.link_inspection, Path(body.path).absolute())
    return build_json_response({"name": name})


@_router.get("/api/inspections/{name}")
def get_overview(workspace: CurrentWorkspace, name: str) -> Response:
    # The status is read first, so that a finished run never comes with a partial result.
    overview = msgspec.structs.asdict(workspace.get_status(name))
    overview["directory"] = str(workspace.catalog.get_directory(name))
    overview["started_requests"] = workspace.catalog.get_entry(name).started_requests
    if result := workspace.load_result(name):
        overview["summary"] = workspace.refresh_summary(name)
        overview["has_register"] = result.flight.run.towers is not None
        overview["downloads"] = list_downloads(result)
        overview["plan"] = build_result_plan(result)
    return build_json_response(overview)


@_router.get("/api/inspections/{name}/summary")
def get_summary(workspace: CurrentWorkspace, name: str) -> Response:
    return build_json_response(workspace.refresh_summary(name))


@_router.post("/api/inspections/{name}/requests")
async def add_request(workspace: CurrentWorkspace, name: str, request: Request) -> Response:
    body = await read_json_body(request, msgspec.json.Decoder(RunRequest))
    await asyncio.to_thread(workspace.add_request, name, body)
    return build_json_response({"name": name})


@_router.post("/api/inspections/{name}/resume")
def resume_run(workspace: CurrentWorkspace, name: str) -> Response:
    workspace.catalog.get_entry(name)
    workspace.runner.start_job(name)
    return build_json_response({})


@_router.post("/api/inspections/{name}/stop")
def stop_run(workspace: CurrentWorkspace, name: str) -> Response:
    workspace.runner.stop_job(name)
    return build_json_response({})


@_router.post("/api/inspections/{name}/discard")
def discard_request(workspace: CurrentWorkspace, name: str) -> Response:
    workspace.discard_request(name)
    return build_json_response({"is_deleted": name not in workspace.catalog.list_names()})


@_router.post("/api/inspections/{name}/remove")
async def remove_card(workspace: CurrentWorkspace, name: str, request: Request) -> Response:
    body = await read_json_body(request, msgspec.json.Decoder(_PathRequest))
    await asyncio.to_thread(workspace.remove_card, name, body.path)
    return build_json_response({})


@_router.post("/api/directories")
async def get_directory_listing(request: Request) -> Response:
    body = await read_json_body(request, msgspec.json.Decoder(ListingRequest))
    return build_json_response(await asyncio.to_thread(list_directory, body))


@_router.post("/api/preview")
async def get_preview(
    workspace: CurrentWorkspace, request: Request, inspection: str | None = None
) -> Response:
    body = await read_json_body(request, msgspec.json.Decoder(RunRequest))
    result = await asyncio.to_thread(workspace.load_result, inspection) if inspection else None
    return build_json_response(await asyncio.to_thread(build_preview, body, result))
