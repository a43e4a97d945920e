"""Rank unlabelled photos by prediction uncertainty and by distance from the training data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from insulens.core.boxes import Floats
from insulens.core.detections import Detections
from insulens.core.model_card import ModelCard
from insulens.core.records import PhotoResult, convert_to_records
from insulens.media.discovery import InputFile
from insulens.runtime.detector import Detector
from insulens.runtime.streaming import InputFrame, count_input_frames, iterate_input_frames
from insulens.system.errors import UnreadableError
from insulens.system.parallel import map_parallel
from insulens.system.progress import track_progress

_MAX_UNCERTAIN_DETECTIONS = 3
"""Only this many detections contribute, so that a cluttered photo does not outrank all others."""
_MAX_GREEDY_STEPS = 1000
"""Each step is linear in the photo count. Later ranks are sorted without further updates."""


@dataclass(frozen=True, slots=True, eq=False)
class Candidate:
    """An unlabelled photo or video frame."""

    result: PhotoResult
    uncertainty: float = 0
    """In bits, from 0 to 3."""
    embedding: Floats | None = None
    """The unit vector of its highest-scoring insulator string, if there is one."""


@dataclass(frozen=True, slots=True, eq=False)
class RankedCandidate:
    candidate: Candidate
    distance: float | None
    """The cosine distance to the nearest training string or higher-ranked photo."""


def collect_candidates(detector: Detector, input_files: Sequence[InputFile]) -> list[Candidate]:
    """Run `detector` on `input_files`. The result of an unreadable photo has `error` set."""
    detector = detector.with_thread_count(1)

    def process_frame(input_frame: InputFrame) -> Candidate:
        try:
            frame, _ = input_frame.load(detector.read_frame)
        except UnreadableError as error:
            return Candidate(PhotoResult(path=input_frame.name, error=str(error)))
        inference = detector.run_inference(frame)
        records = convert_to_records(detector.filter_by_threshold(inference.detections))
        result = PhotoResult(
            path=input_frame.name, width=frame.width, height=frame.height, detections=records
        )
        if input_frame.time is not None:
            result.time = input_frame.time
        regions = [region for region in inference.insulator_regions if region.embedding is not None]
        embedding = max(regions, key=lambda region: region.score).embedding if regions else None
        return Candidate(
            result, compute_uncertainty(inference.detections, detector.card), embedding
        )

    candidates = map_parallel(process_frame, iterate_input_frames(input_files))
    return list(track_progress(candidates, "Detecting", count_input_frames(input_files)))


def compute_uncertainty(detections: Detections, card: ModelCard) -> float:
    """Sum the binary entropy, in bits, of the `detections` nearest to their class thresholds."""
    thresholds = np.array([card.get_threshold(label) for label in detections.labels.tolist()])
    scores = detections.scores.clip(1e-6, 1 - 1e-6)
    # The odds are rescaled so that a score at the threshold has probability 0.5.
    odds = scores / (1 - scores) * (1 - thresholds) / np.maximum(thresholds, 1e-6)
    p = (odds / (1 + odds)).clip(1e-9, 1 - 1e-9)
    entropies = -p * np.log2(p) - (1 - p) * np.log2(1 - p)
    return float(np.sort(entropies)[-_MAX_UNCERTAIN_DETECTIONS:].sum())


def rank_candidates(candidates: Sequence[Candidate], card: ModelCard) -> list[RankedCandidate]:
    """Order the readable `candidates` by descending expected benefit of labelling them.

    The priority is the uncertainty times the cosine distance to the nearest known embedding. The
    known embeddings are those in `card` and those of the photos ranked so far, as in greedy
    k-center selection (Sener and Savarese 2018), so near-duplicates of a ranked photo drop.
    """
    candidates = [candidate for candidate in candidates if not candidate.result.error]
    uncertainties = np.array([candidate.uncertainty for candidate in candidates])
    rows = np.flatnonzero([candidate.embedding is not None for candidate in candidates])
    embeddings = np.array([candidates[row].embedding for row in rows], np.float32)
    distances = np.ones(len(candidates))
    if len(rows) and card.ood_reference:
        reference = np.array(card.ood_reference.embeddings, np.float32)
        distances[rows] = (1 - (embeddings @ reference.T).max(axis=1)).clip(0)
    lacks_embedding, is_ranked = np.ones(len(candidates), bool), np.zeros(len(candidates), bool)
    lacks_embedding[rows] = False

    def compute_priorities() -> Floats:
        # A photo without a string counts as being at the typical distance.
        if len(remaining := distances[~lacks_embedding & ~is_ranked]):
            distances[lacks_embedding] = np.median(remaining)
        return np.where(is_ranked, -1, uncertainties * distances)

    def build_entry(index: int) -> RankedCandidate:
        distance = None if lacks_embedding[index] else float(distances[index])
        return RankedCandidate(candidates[index], distance)

    ranking = []
    for _ in range(min(len(candidates), _MAX_GREEDY_STEPS)):
        index = int(compute_priorities().argmax())
        ranking.append(build_entry(index))
        is_ranked[index] = True
        if (embedding := candidates[index].embedding) is not None:
            similarities = embeddings @ embedding.astype(np.float32)
            distances[rows] = np.minimum(distances[rows], (1 - similarities).clip(0))
    order = np.argsort(-compute_priorities(), kind="stable")
    return ranking + [build_entry(index) for index in order[~is_ranked[order]]]
