"""A tower of a register."""

import msgspec

from insulens.core.records import Position


class Tower(msgspec.Struct, frozen=True, omit_defaults=True):
    """A registered tower or an inferred site. The field names are stored in inspection.sqlite."""

    name: str
    """Unique in its register."""
    line: str
    """The name of the power line; may be empty."""
    latitude: float
    longitude: float
    attributes: dict[str, str] = {}
    """The register's other columns, by heading."""
    string_count: int | None = None
    """The number of insulator strings that the tower has, if the register gives it."""

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def position(self) -> Position:
        return Position(self.latitude, self.longitude)
