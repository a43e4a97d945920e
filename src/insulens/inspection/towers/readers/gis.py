"""Registers in GeoPackage and Shapefile, which GDAL reads."""

import math
import tempfile
import warnings
from pathlib import Path, PurePosixPath

from insulens.core.boxes import convert_to_rect
from insulens.inspection.towers.readers.archives import read_archive_members
from insulens.inspection.towers.readers.layer import (
    Geometry,
    GeometryKind,
    Layer,
    RegisterRow,
    build_feature_layer,
    format_cells,
)
from insulens.system.errors import InsulensError

_SIGNATURES = {".gpkg": b"SQLite format 3\0", ".shp": b"\0\0\x27\x0a"}
"""GDAL selects a driver by content, and some of its drivers open other files or URLs."""
_SHAPEFILE_SUFFIXES = (".shp", ".shx", ".dbf", ".prj", ".cpg")
_KINDS_BY_WKB_TYPE: dict[int, GeometryKind] = {
    **dict.fromkeys((1, 4), "point"),
    **dict.fromkeys((2, 5, 8, 9, 11), "line"),
}


def read_gis_layers(path: Path) -> list[Layer]:
    """Read the layers of a GeoPackage, a Shapefile, or a ZIP archive of them."""
    if path.suffix.lower() != ".zip":
        return _read_dataset(path, str(path))
    layers = []
    with tempfile.TemporaryDirectory() as directory:
        datasets, directory_numbers = {}, dict[PurePosixPath, int]()
        for name, content in read_archive_members(path, (*_SHAPEFILE_SUFFIXES, ".gpkg")).items():
            member = PurePosixPath(name.replace("\\", "/").replace(":", "_"))
            number = directory_numbers.setdefault(member.parent, len(directory_numbers))
            extracted_path = Path(directory, str(number), member.stem + member.suffix.lower())
            extracted_path.parent.mkdir(exist_ok=True)
            extracted_path.write_bytes(content)
            if extracted_path.suffix in _SIGNATURES:
                datasets[name] = extracted_path
        for name, extracted_path in datasets.items():
            layers += _read_dataset(extracted_path, f"{name} in {path}")
    if not datasets:
        raise InsulensError(f"{path} contains no Shapefile or GeoPackage: extract the register")
    return layers


def _read_dataset(path: Path, description: str) -> list[Layer]:
    with path.open("rb") as file:
        if not file.read(16).startswith(_SIGNATURES[path.suffix.lower()]):
            raise InsulensError(f"{description} is not a valid {path.suffix} file: export it again")
    if path.suffix.lower() == ".shp":
        for suffix in (".dbf", ".shx"):
            if not any(path.with_suffix(name).exists() for name in (suffix, suffix.upper())):
                raise InsulensError(
                    f"{description} has no {path.stem}{suffix} beside it: copy all files of the "
                    "Shapefile, or use a ZIP archive of them"
                )
    import pyogrio
    from pyogrio.errors import DataLayerError, DataSourceError

    try:
        with warnings.catch_warnings(action="ignore"):  # Measures and heights are dropped.
            layers = pyogrio.list_layers(path)
            return [_read_layer(path, name) for name, geometry_type in layers if geometry_type]
    except (DataLayerError, DataSourceError, UnicodeDecodeError) as error:
        raise InsulensError(f"{description} cannot be read ({error}): export it again") from None


def _read_layer(path: Path, name: str) -> Layer:
    import pyogrio.raw

    metadata, _, geometries, columns = pyogrio.raw.read(
        path, layer=name, force_2d=True, datetime_as_string=True
    )
    values = {
        heading: column.tolist()
        for heading, column in zip(metadata["fields"], columns, strict=True)
    }
    rows = []
    for index, bounds in enumerate(pyogrio.read_bounds(path, layer=name)[1].T):
        geometry = None
        if (wkb := geometries[index]) and all(map(math.isfinite, bounds)):
            wkb_type = int.from_bytes(wkb[1:5], "little" if wkb[0] else "big")
            geometry = Geometry(_KINDS_BY_WKB_TYPE.get(wkb_type, "area"), convert_to_rect(bounds))
        cells = format_cells({heading: column[index] for heading, column in values.items()})
        rows.append(RegisterRow(f"layer {name!r}, feature {index + 1}", cells, geometry))
    return build_feature_layer(name, rows, metadata["crs"])
