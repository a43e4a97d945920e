"""The check of a request's inputs before its run."""

from pathlib import Path

import msgspec

from insulens.core.records import Position
from insulens.inspection.aggregation.result import InspectionResult
from insulens.inspection.towers.matching import DEFAULT_MAX_DISTANCE
from insulens.inspection.towers.register import Tower, preview_register, validate_register
from insulens.media.discovery import find_inputs
from insulens.media.file_info import sample_positions
from insulens.server.workspace.catalog import RunRequest
from insulens.server.workspace.crs_suggestions import CrsSuggestion, suggest_crs
from insulens.server.workspace.plan import (
    MAX_CAMERA_COUNT,
    Plan,
    PlanTower,
    compute_min_distances,
    sample_cameras,
    select_towers,
)
from insulens.system.errors import InsulensError, translate_import_errors


class CardCheck(msgspec.Struct):
    file_count: int = 0
    error: str | None = None


class RegisterCheck(msgspec.Struct):
    path: str
    headings: list[str] = []
    example_row: list[str] = []
    columns: dict[str, str] = {}
    """The heading of each role, as guessed or as requested."""
    has_geometry: bool = False
    crs: str | None = None
    tower_count: int = 0
    error: str | None = None
    warning: str | None = None
    crs_suggestions: list[CrsSuggestion] = []


class Preview(msgspec.Struct):
    cards: dict[str, CardCheck]
    register: RegisterCheck | None
    plan: Plan
    max_distance: float
    near_camera_count: int
    """How many of `plan.cameras` are within `max_distance` of a tower."""


def build_preview(request: RunRequest, result: InspectionResult | None) -> Preview:
    """Check the cards and the register of `request`, which adds to `result` if that is given."""
    card_checks, cameras = {}, []
    for card in request.cards:
        try:
            input_files = find_inputs([card])
        except InsulensError as error:
            card_checks[card] = CardCheck(error=str(error))
        else:
            card_checks[card] = CardCheck(len(input_files))
            cameras += sample_positions(input_files, MAX_CAMERA_COUNT // len(request.cards) + 1)
    register_check, towers, max_distance = None, [], DEFAULT_MAX_DISTANCE
    if result:
        towers, max_distance = result.flight.run.towers or [], result.flight.run.max_distance
        cameras = cameras or sample_cameras(result)
    if request.register:
        register_check, towers = _check_register(Path(request.register), request, cameras)
    max_distance = request.max_distance or max_distance
    plan_towers = [PlanTower(tower.name, tower.position) for tower in towers]
    camera_distances = compute_min_distances(cameras, [tower.position for tower in towers])
    plan = Plan(select_towers(plan_towers, cameras), cameras)
    near_count = int((camera_distances <= max_distance).sum())
    return Preview(card_checks, register_check, plan, max_distance, near_count)


def _check_register(
    path: Path, request: RunRequest, cameras: list[Position]
) -> tuple[RegisterCheck, list[Tower]]:
    check, towers = RegisterCheck(str(path)), []
    try:
        with translate_import_errors():
            register = preview_register(path, request.crs, request.columns)
        towers = register.towers
        check.headings, check.columns = register.headings, dict(register.columns)
        check.example_row = next(iter(register.sample_rows), [])
        check.has_geometry, check.crs = register.has_geometry, register.crs
        check.tower_count, check.error = len(towers), register.error
        if towers:
            check.warning = validate_register(path, towers, cameras)
        if cameras and "--crs" in (check.error or check.warning or ""):
            check.crs_suggestions = suggest_crs(path, request.columns, cameras)
    except InsulensError as error:
        check.error = str(error)
    return check, towers
