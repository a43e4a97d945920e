"""The choice of a reader by file suffix."""

from pathlib import Path

from insulens.inspection.towers.readers.geojson import read_geojson_layer
from insulens.inspection.towers.readers.gis import read_gis_layers
from insulens.inspection.towers.readers.kml import read_kml_layer
from insulens.inspection.towers.readers.layer import Layer
from insulens.inspection.towers.readers.tables import (
    HeaderScorer,
    read_csv_layer,
    read_workbook_layers,
)
from insulens.system.errors import InsulensError

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_GIS_SUFFIXES = (".gpkg", ".shp", ".zip")
_GEOJSON_SUFFIXES, _KML_SUFFIXES = (".geojson", ".json"), (".kml", ".kmz")
REGISTER_SUFFIXES = (
    *(".csv", ".tsv", ".txt"),
    *(*_WORKBOOK_SUFFIXES, *_GIS_SUFFIXES, *_GEOJSON_SUFFIXES, *_KML_SUFFIXES),
)


def read_layers(path: Path, score_header: HeaderScorer) -> list[Layer]:
    """Read the register at `path`. A file with an unknown suffix is read as CSV."""
    suffix = path.suffix.lower()
    try:
        if suffix in _WORKBOOK_SUFFIXES:
            return read_workbook_layers(path, score_header)
        if suffix in _GIS_SUFFIXES:
            return read_gis_layers(path)
        if suffix in _KML_SUFFIXES:
            return [read_kml_layer(path)]
    except OSError as error:
        raise InsulensError(
            f"{path} cannot be read ({error.strerror}): check the path and its permissions"
        ) from None
    if suffix in (".dbf", ".shx", ".prj"):
        raise InsulensError(f"{path} is part of a Shapefile: use {path.with_suffix('.shp').name}")
    if suffix in _GEOJSON_SUFFIXES:
        return [read_geojson_layer(path)]
    return [read_csv_layer(path, score_header)]
