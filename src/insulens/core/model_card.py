"""The model card, which is the metadata stored in a model file, and model path resolution."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self, get_args

import msgspec
import numpy as np

from insulens.core.boxes import Floats
from insulens.system.errors import InsulensError

BUNDLED_MODEL_DIRECTORY = Path(__file__).parents[1] / "bundled"
CARD_KEY = "insulens_card"
"""The card's key in ONNX and safetensors metadata."""
CARD_VERSION = 2
DEFAULT_THRESHOLD = 0.25

Role = Literal["string", "defect", "healthy"]
Mode = Literal["zoom", "whole", "tiles"]
_DEFAULT_ROLES: dict[str, Role] = {"insulator": "string", "zc": "healthy", "normal": "healthy"}


class InferenceSizes(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The input scales of each inference mode, in canvas pixels."""

    whole: int = 640
    """The photo's long side in `whole` mode."""
    tile: int = 640
    """The side of a tile in `tiles` mode."""
    overview: int = 640
    """The photo's long side in the pass of `zoom` mode that detects insulator strings."""
    search: int = 0
    """The long side of a second overview pass, for small strings in large photos; 0 disables it."""
    zooms: tuple[int, ...] = ()
    """The string thickness in each zoom pass. If empty, the crop is letterboxed to `whole`."""
    end_margin: float = 0.0
    """An extra margin for the fittings at a zoomed string's ends, in string thicknesses."""


class Discriminant(msgspec.Struct, frozen=True):
    """A half-space of embeddings that contains an unsupported insulator type."""

    direction: list[float]
    max_projection: float
    """A string is out of distribution if its projection onto `direction` is greater."""


class OodReference(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """Reference data for out-of-distribution (OOD) detection of insulator strings."""

    embeddings: list[list[float]] = msgspec.field(name="looks")
    """K×D unit vectors: pooled network features of strings on which the model is validated."""
    min_similarity: float = msgspec.field(name="least_likeness")
    """A string is OOD if its maximum cosine similarity to `embeddings` is lower."""
    discriminants: dict[str, Discriminant] = {}
    """By insulator type. Similarity alone does not separate the types."""

    def is_in_distribution(self, embedding: Floats) -> bool:
        """Return whether the length-D unit vector `embedding` satisfies all limits."""
        if any(embedding @ x.direction > x.max_projection for x in self.discriminants.values()):
            return False
        return bool((self._embedding_matrix @ embedding).max() >= self.min_similarity)

    @cached_property
    def _embedding_matrix(self) -> Floats:
        return np.array(self.embeddings)


class ModelCard(msgspec.Struct, frozen=True, kw_only=True):
    """The classes, inference settings, provenance and metrics of a model."""

    format_version: int = CARD_VERSION
    name: str
    classes: tuple[str, ...]
    roles: dict[str, Role]
    mode: Mode = "whole"
    sizes: InferenceSizes = InferenceSizes()
    contrast_normalized: bool = msgspec.field(name="levelled", default=False)
    """Whether zoom crops get local contrast normalization, in training and in inference."""
    suppression: Literal["nms", "vote", "none"] = "nms"
    """Overlapping boxes are suppressed (`nms`), fused (`vote`), or never predicted (`none`)."""
    thresholds: dict[str, float] = {}
    """The minimum reported score, by class."""
    score_calibration: dict[str, tuple[float, float]] = {}
    """By class, the slope and intercept that map a score's logit to the logit of a probability."""
    ood_reference: OodReference | None = msgspec.field(name="familiar", default=None)
    network: dict[str, Any] = {}
    """The fields of the `ModelSpec`; empty for a third-party model."""
    data: str = ""
    dataset_fingerprint: str = msgspec.field(name="trained_on", default="")
    """Identifies the training dataset, so that evaluation on training photos is detected."""
    terms: str = ""
    limitations: str = msgspec.field(name="never_seen", default="")
    """The equipment and conditions that are absent from the training data."""
    scores: dict[str, Any] = {}
    """The metrics from `evaluate`, by split."""

    def get_classes_with_role(self, role: Role) -> tuple[str, ...]:
        """Return the classes that have `role`, in the order of `classes`."""
        return tuple(name for name in self.classes if self.roles[name] == role)

    @property
    def string_classes(self) -> tuple[str, ...]:
        """The classes whose boxes are insulators: role `string`, or else role `healthy`."""
        return self.get_classes_with_role("string") or self.get_classes_with_role("healthy")

    def get_threshold(self, label: str) -> float:
        """Return the minimum reported score of the class `label`."""
        return self.thresholds.get(label, DEFAULT_THRESHOLD)

    def to_json(self) -> str:
        """Serialize the card for storage under `CARD_KEY`."""
        return msgspec.json.encode(self).decode()

    @classmethod
    def from_json(cls, text: str) -> Self:
        """Parse `text`. Raise `InsulensError` if it is corrupt or has a newer format version."""
        try:
            version = msgspec.json.decode(text, type=_VersionHeader).format_version
            if version > CARD_VERSION:
                raise InsulensError(
                    f"the model card has format version {version}, newer than the supported "
                    f"version {CARD_VERSION}: upgrade insulens"
                )
            if version == 1:
                return msgspec.convert(_migrate_version_1(msgspec.json.decode(text)), cls)
            return msgspec.json.decode(text, type=cls)
        except msgspec.DecodeError as error:
            raise InsulensError(
                f"the model card is corrupt ({error}): export the model again"
            ) from None


class _VersionHeader(msgspec.Struct):
    format_version: int


def _migrate_version_1(fields: dict[str, Any]) -> dict[str, Any]:
    """Version 1 has one discriminant, for glass, in two fields of the OOD reference."""
    reference = fields.get("familiar")
    if isinstance(reference, dict) and reference.get("glass"):
        glass = {"direction": reference["glass"], "max_projection": reference.get("most_glass", 0)}
        reference["discriminants"] = {"glass": glass}
    return fields | {"format_version": CARD_VERSION}


def validate_class_names(
    names: Iterable[str], classes: Collection[str], source: object = None
) -> None:
    """Raise `InsulensError` for the first of `names` that is not in `classes`.

    `source`, such as an option name or a path, becomes the prefix of the message.
    """
    for name in names:
        if name not in classes:
            prefix = "" if source is None else f"{source}: "
            raise InsulensError(f"{prefix}unknown class {name!r}: use one of {', '.join(classes)}")


def assign_roles(
    classes: Sequence[str], overrides: Mapping[str, str] | None = None
) -> dict[str, Role]:
    """Return the role of each of `classes`.

    The role comes from `overrides`, or else from the default for the class name, or is `defect`.

    Raises:
        InsulensError: `overrides` contains an unknown class or role.
    """
    roles = {name: _DEFAULT_ROLES.get(name.casefold(), "defect") for name in classes}
    validate_class_names(overrides or (), classes)
    for name, role in (overrides or {}).items():
        if role not in get_args(Role):
            raise InsulensError(f"{role!r} is not a role: use string, defect or healthy")
        roles[name] = msgspec.convert(role, Role)
    return roles


def resolve_model_file(path: Path | str | None, suffix: str) -> Path:
    """Return the existing model file that `path` refers to.

    Args:
        path: A model file or a training directory. None selects the bundled model, as does
            `bundled` unless that path exists.
        suffix: The format to select from a directory: `.onnx` or `.safetensors`.
    """
    model_path = Path(path or "bundled")
    if not path or (str(model_path) == "bundled" and not model_path.exists()):
        model_path = BUNDLED_MODEL_DIRECTORY
    if model_path.is_dir():
        model_path /= f"model{suffix}"
    if not model_path.is_file():
        raise InsulensError(
            f"{model_path} does not exist: specify a model file or a training directory"
        )
    return model_path
