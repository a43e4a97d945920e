"""The records stored in inspection.sqlite: a run's settings, the files and their observations.

The encoded field names are part of the stored format.
"""

import hashlib
import os
from typing import Self

import msgspec
import numpy as np

from insulens.core.boxes import Floats, Rect
from insulens.core.model_card import Role
from insulens.core.records import Detection
from insulens.inspection.geometry.baseline import Baseline
from insulens.inspection.geometry.discs import DiscLayout
from insulens.inspection.quality.rules import QualityLimits, Reason
from insulens.inspection.towers.register import Tower
from insulens.media.cameras import CameraInfo
from insulens.media.pose import Pose


class InspectionSettings(msgspec.Struct, frozen=True, kw_only=True):
    """Everything other than the photo that determines an `Observation`."""

    version: str
    model_name: str = msgspec.field(name="model")
    fingerprint: str
    mode: str
    device: str
    classes: tuple[str, ...]
    roles: dict[str, Role]
    thresholds: dict[str, float]
    limits: QualityLimits
    training_data: str = msgspec.field(name="data")
    """The model card's description of the training data."""
    training_data_gaps: str = msgspec.field(name="never_seen")
    """The model card's description of what the training data lacks."""

    def is_defect(self, label: str) -> bool:
        """Return True for a defect class, and for an unknown class, which a reviewer added."""
        return self.roles.get(label, "defect") == "defect"

    def compute_digest(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self)).hexdigest()[:16]


class RunRecord(msgspec.Struct, frozen=True, kw_only=True):
    """The parameters of the latest run."""

    settings: InspectionSettings
    finished_at: str | None = msgspec.field(name="finished")
    """Local time in ISO 8601; None while the run is in progress, or if it was interrupted."""
    note: str | None
    towers: list[Tower] | None
    """None if the inspection has no tower register."""
    max_distance: float
    previous: Baseline | None = None
    """The findings of the previous flight."""


class StringObservation(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An insulator string that the detector found with a score above its threshold."""

    box: Rect
    score: float = 1.0
    thickness: float = 0.0
    """In photo pixels."""
    reasons: list[Reason] = []
    """The conditions for the status `clear` that this view of the string fails."""
    discs: DiscLayout | None = None
    embedding: bytes = b""
    """Little-endian float16 values. Only those of one model are comparable."""

    def get_embedding(self) -> Floats | None:
        return np.frombuffer(self.embedding, "<f2").astype(float) if self.embedding else None


class Observation(msgspec.Struct, kw_only=True, omit_defaults=True):
    """The detector's result for one photo or video frame."""

    digest: str = ""
    """Identifies the file in decisions: `data_digest`, or the whole file's hash from format 1."""
    data_digest: str = ""
    """Hash of the image data, which an edit of the metadata keeps. Empty in format 1."""
    time: float | None = None
    """Seconds from the start of the video; None for a photo."""
    captured: str | None = None
    """The capture time in ISO 8601."""
    width: int | None = None
    height: int | None = None
    error: str | None = None
    is_pending: bool = False
    """True until a run processes the file. `error` is then set too."""
    pose: Pose | None = None
    camera: CameraInfo = CameraInfo()
    defects: list[Detection] = []
    objects: list[Detection] = []
    """Detections of insulator strings and healthy states."""
    strings: list[StringObservation] = []
    """Empty in format 1."""
    borderline_detections: list[Detection] = msgspec.field(default_factory=list, name="doubts")
    weak_detections: list[Detection] = []
    """Defects that score below their threshold, as evidence for a finding in other photos."""
    reasons: list[Reason] = []
    """The conditions for the status `clear` that the photo fails."""
    track_ids: list[int] = msgspec.field(default_factory=list, name="tracks")
    """For a video frame, the track of each of `defects`."""

    @property
    def image_id(self) -> str:
        """An identifier of the pixels: `digest` and, for a video frame, `time` in milliseconds."""
        return self.digest if self.time is None else f"{self.digest}_{round(self.time * 1000)}"


class FileRecord(msgspec.Struct, kw_only=True):
    """The last known location of a photo or video, and its observations."""

    path: bytes
    """The absolute path, as bytes because it may be invalid Unicode."""
    root: str
    """The common parent of the command's inputs, in POSIX form."""
    relative_path: str
    """From `root`, in POSIX form."""
    signature: str
    """The size and timestamps of the file. While they are unchanged, it is not hashed again."""
    settings_digest: str = ""
    """Of the settings that produced `observations`; empty if the next run must retry the file."""
    observations: list[Observation] = []

    @classmethod
    def from_path(cls, path: bytes, name: str | None, signature: str) -> Self:
        """Return a record without observations. `name` is a suffix of `path`, or None."""
        text = path.decode(errors="backslashreplace")
        # Not `Path`: the database may come from another operating system.
        parts = (text if text.startswith("/") else text.replace("\\", "/")).split("/")
        depth = name.count("/") + 1 if name else 1
        root, relative_path = "/".join(parts[:-depth]), "/".join(parts[-depth:])
        return cls(path=path, root=root, relative_path=relative_path, signature=signature)

    @property
    def digest(self) -> str:
        return self.observations[0].digest

    @property
    def file_name(self) -> str:
        return self.relative_path.rpartition("/")[2]

    @property
    def readable_count(self) -> int:
        """The number of observations without an error."""
        return sum(observation.error is None for observation in self.observations)

    def compute_fallback_digest(self) -> str:
        """Return an identifier for a file that has no readable content."""
        return hashlib.sha256(self.path + os.fsencode(self.signature)).hexdigest()[:20]
