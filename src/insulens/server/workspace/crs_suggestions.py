"""Finds the coordinate systems in which a register's towers are at the photos' positions."""

from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

import msgspec
import numpy as np

from insulens.core.records import Position
from insulens.inspection.towers.register import preview_register
from insulens.server.workspace.plan import compute_min_distances

_MAX_MEDIAN_METERS = 200
_MAX_SUGGESTION_COUNT = 3
_MAX_PARSED_BYTES = 2_000_000
"""The register is parsed once for each candidate, so a large one gets fewer candidates."""


class CrsSuggestion(msgspec.Struct):
    crs: str
    name: str


def suggest_crs(
    path: Path, columns: Mapping[str, str], cameras: list[Position]
) -> list[CrsSuggestion]:
    """Return the projected systems that put the towers of `path` near `cameras`, nearest first.

    Two datums may differ by only a few meters, so the user chooses among the suggestions.
    """
    matches = []
    max_count = _MAX_PARSED_BYTES // (path.stat().st_size + 1) + 1
    for candidate in islice(_list_candidates(cameras[0]), max_count):
        towers = preview_register(path, candidate.crs, columns).towers
        distances = compute_min_distances(cameras, [tower.position for tower in towers])
        if (median_meters := float(np.median(distances))) <= _MAX_MEDIAN_METERS:
            matches.append((round(median_meters), candidate))
    matches.sort(key=lambda match: match[0])
    return [candidate for _, candidate in matches[:_MAX_SUGGESTION_COUNT]]


def _list_candidates(position: Position) -> Iterator[CrsSuggestion]:
    """Yield the EPSG systems that are valid at `position`: WGS 84 UTM, then the most local."""
    from pyproj.aoi import AreaOfInterest
    from pyproj.database import CRSInfo, query_crs_info
    from pyproj.enums import PJType

    def compute_sort_key(info: CRSInfo) -> tuple[bool, float]:
        area = info.area_of_use
        size = ((area.east - area.west) % 360 or 360) * (area.north - area.south) if area else 0
        return not info.name.startswith("WGS 84 / UTM"), size

    point = AreaOfInterest(*(position.longitude, position.latitude) * 2)
    for info in sorted(query_crs_info("EPSG", [PJType.PROJECTED_CRS], point), key=compute_sort_key):
        yield CrsSuggestion(f"EPSG:{info.code}", info.name)
