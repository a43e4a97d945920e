"""The JSON record of one photo, which `detect` prints and the HTTP service returns."""

import msgspec

from insulens.core.detections import Detections


class Position(msgspec.Struct, frozen=True):
    """A geographic position, in WGS 84 degrees."""

    latitude: float
    longitude: float


class Detection(msgspec.Struct, frozen=True):
    """One row of `Detections`. `box` is (x1, y1, x2, y2) in pixels of the upright photo."""

    label: str
    score: float
    box: tuple[float, float, float, float]


class PhotoResult(msgspec.Struct, kw_only=True):
    """The result for one photo or video frame. `error` is set if it is unreadable."""

    path: str
    width: int | None = None
    height: int | None = None
    error: str | None = None
    position: Position | None = None
    """The camera's position."""
    detections: list[Detection] = []
    time: float | msgspec.UnsetType = msgspec.UNSET
    """Seconds from the start of the video; omitted for a photo."""


def convert_to_records(detections: Detections) -> list[Detection]:
    """Convert the columns of `detections` to serializable records."""
    return msgspec.convert(detections.to_records(), list[Detection])


def convert_from_records(records: list[Detection]) -> Detections:
    """Invert `convert_to_records`."""
    return Detections.from_columns(
        [record.box for record in records],
        [record.label for record in records],
        [record.score for record in records],
    )
