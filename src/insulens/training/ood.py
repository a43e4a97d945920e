"""The out-of-distribution (OOD) reference, fitted to embeddings of insulator strings."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from insulens.core.boxes import Floats, compute_iou
from insulens.core.model_card import Discriminant, OodReference
from insulens.core.view import Frame
from insulens.data.scenes import draw_scene
from insulens.data.scenes.objects.backgrounds import render_landscape
from insulens.data.scenes.scene import SIZE
from insulens.runtime.detector import Detector
from insulens.runtime.inference_result import InferenceResult
from insulens.system.parallel import map_parallel

OUTLIER_TYPES = ("glass", "pin")
"""The insulator types that can be rendered as examples of out-of-distribution input."""
_MAX_EMBEDDINGS_PER_SPLIT = 300
_MIN_OUTLIER_EMBEDDINGS = 20
_SIMILARITY_REJECTION_RATE = 0.01
"""The fraction of validation embeddings below `OodReference.min_similarity`."""
_DISCRIMINANT_REJECTION_RATE = 0.03
"""The fraction of validation embeddings above each `Discriminant.max_projection`."""


def get_matched_embeddings(
    result: InferenceResult, target_boxes: Floats, min_iou: float = 0.5
) -> list[Floats]:
    """Return the embeddings of the regions that match one of `target_boxes` (N×4) at `min_iou`."""
    return [
        region.embedding.astype(float).round(3)
        for region in result.insulator_regions
        if region.embedding is not None
        and (compute_iou(np.array([region.box]), target_boxes) >= min_iou).any()
    ]


def compute_outlier_embeddings(
    detector: Detector, outlier_type: str, scene_count: int
) -> list[Floats]:
    """Return the embeddings of the insulators in `scene_count` scenes of `outlier_type`."""
    detector = detector.with_thread_count(1)

    def embed_scene(seed: int) -> list[Floats]:
        rng = np.random.default_rng([seed, 3])
        if outlier_type == "glass":
            scene = draw_scene(rng, materials=["glass"], defects=())
        else:
            # A varied background keeps the discriminant from learning the plain one.
            background = render_landscape(rng, SIZE, 1) if seed % 2 else None
            scene = draw_scene(rng, background=background, style="pins")
        result = detector.run_inference(Frame.from_pixels(scene.image))
        return get_matched_embeddings(result, scene.truth.boxes, min_iou=0.2)

    scene_embeddings = map_parallel(embed_scene, range(scene_count))
    return [embedding for embeddings in scene_embeddings for embedding in embeddings]


def fit_ood_reference(
    training_embeddings: Sequence[Floats],
    validation_embeddings: Sequence[Floats],
    outlier_embeddings: Mapping[str, Sequence[Floats]] | None = None,
) -> OodReference | None:
    """Fit limits that reject 1% of `validation_embeddings`, and 3% more for each outlier type.

    Args:
        training_embeddings: Unit vectors of length D, from the training split.
        validation_embeddings: Unit vectors of length D, from the validation split.
        outlier_embeddings: Unit vectors of length D, by insulator type. A type with fewer than
            `_MIN_OUTLIER_EMBEDDINGS` gets no discriminant.

    Returns:
        The reference, or None if the training or validation embeddings are empty.
    """
    if not training_embeddings or not validation_embeddings:
        return None
    training_subset, validation_subset = (
        np.array(embeddings[:: math.ceil(len(embeddings) / _MAX_EMBEDDINGS_PER_SPLIT)])
        for embeddings in (training_embeddings, validation_embeddings)
    )
    nearest_similarities = (validation_subset @ training_subset.T).max(axis=1)
    min_similarity = np.quantile(nearest_similarities, _SIMILARITY_REJECTION_RATE)
    discriminants = {}
    for name, outliers in (outlier_embeddings or {}).items():
        if len(outliers) >= _MIN_OUTLIER_EMBEDDINGS and len(training_embeddings) > 1:
            direction = _fit_linear_discriminant(np.array(outliers), np.array(training_embeddings))
            projections = np.array(validation_embeddings) @ direction.round(4)
            max_projection = float(np.quantile(projections, 1 - _DISCRIMINANT_REJECTION_RATE))
            discriminants[name] = Discriminant(direction.round(4).tolist(), max_projection)
    return OodReference(
        embeddings=np.vstack([training_subset, validation_subset]).tolist(),
        min_similarity=round(float(min_similarity), 4),
        discriminants=discriminants,
    )


def _fit_linear_discriminant(positives: Floats, negatives: Floats) -> Floats:
    """Return Fisher's discriminant as a unit vector that points toward `positives`."""
    scatter = np.cov(positives.T) + np.cov(negatives.T)
    # Shrinkage is required because the sample count is small relative to the dimension.
    scatter += 0.1 * np.trace(scatter) / len(scatter) * np.eye(len(scatter))
    direction = np.linalg.solve(scatter, positives.mean(axis=0) - negatives.mean(axis=0))
    return direction / np.linalg.norm(direction)
