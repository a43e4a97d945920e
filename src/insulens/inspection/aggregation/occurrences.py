"""The occurrences of defects in each photo, and their grouping into physical defects."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from insulens.core.boxes import compute_iou
from insulens.core.disjoint_set import DisjointSet
from insulens.inspection.aggregation.disc_positions import group_by_disc
from insulens.inspection.aggregation.flight import Flight, LocatedPhoto
from insulens.inspection.aggregation.site_model import SiteModel, list_weak_indices
from insulens.inspection.aggregation.summaries import Occurrence
from insulens.inspection.storage.decisions import ImageRegion, RegionState, ReviewState
from insulens.inspection.storage.reviewed_image import MIN_MATCH_IOU

type DefectKey = tuple[SiteModel, int]
"""An index into the defects of a site's reconstruction."""


@dataclass(slots=True)
class SiteOccurrences:
    """The occurrences in the photos of one site, and the automatic links between them."""

    occurrences: list[Occurrence] = field(default_factory=list)
    defect_keys: dict[ImageRegion, DefectKey] = field(default_factory=dict)
    tracks: list[tuple[tuple[str, int], ImageRegion]] = field(default_factory=list)
    """The video's digest and the track id of each tracked region."""
    groups: list[list[ImageRegion]] = field(default_factory=list)
    """Unreviewed regions that are on one disc, or at one point in 3D."""


def collect_occurrences(
    flight: Flight, model: SiteModel | None, photos: list[LocatedPhoto], review_state: ReviewState
) -> SiteOccurrences:
    """Return the occurrences in `photos`, which are those of `model`'s site or those of no site."""
    result, settings = SiteOccurrences(), flight.run.settings
    groups: dict[object, list[ImageRegion]] = defaultdict(list)
    for photo in photos:
        observation, image_id = photo.observation, photo.observation.image_id
        states = review_state.region_states.get(image_id, {})
        states = {x: state for x, state in states.items() if settings.is_defect(state.label)}
        if observation.error is not None or not (observation.defects or states):
            continue
        occurrences = _match_reviewed_regions(photo, states)
        result.occurrences += occurrences
        for track_id, occurrence in zip(observation.track_ids, occurrences, strict=False):
            result.tracks.append(((observation.digest, track_id), occurrence.region))
        for indices in group_by_disc(observation):
            regions = [occurrences[index].region for index in indices]
            key: object = image_id, indices[0]
            if model and key in model.defect_indices:
                key = model, model.defect_indices[image_id, indices[0]]
                result.defect_keys |= dict.fromkeys(regions, key)
            groups[key] += (region for region in regions if region not in states)
    if model:
        for key, occurrence in _find_weak_occurrences(model, review_state):
            if review_state.get_region_state(occurrence.region):
                result.defect_keys[occurrence.region] = key
            elif groups[key]:
                result.occurrences.append(occurrence)
                result.defect_keys[occurrence.region] = key
                groups[key].append(occurrence.region)
    result.groups = [regions for regions in groups.values() if len(regions) > 1]
    return result


def find_root_regions(
    sites: Iterable[SiteOccurrences], review_state: ReviewState
) -> dict[ImageRegion, ImageRegion]:
    """Map each linked region to the first region of its finding.

    Only a reviewer changes the group of a reviewed region, so no decision extends to another
    photo. The exception is a video track, which extends its first reviewed region.
    """
    sites = list(sites)
    tracks: dict[tuple[str, int], list[ImageRegion]] = defaultdict(list)
    for track_key, region in chain.from_iterable(site.tracks for site in sites):
        tracks[track_key].append(region)
    groups, inheriting_regions = list(review_state.region_groups), set[ImageRegion]()
    for track in tracks.values():
        reviewed_regions = [region for region in track if review_state.get_region_state(region)]
        other_regions = [region for region in track if not review_state.get_region_state(region)]
        reviewed_regions.sort(key=lambda region: region in review_state.split_regions)
        groups.append(reviewed_regions[:1] + other_regions)
        inheriting_regions.update(other_regions if reviewed_regions else ())
    for group in chain.from_iterable(site.groups for site in sites):
        groups.append(
            [x for x in group if x not in inheriting_regions] if inheriting_regions else group
        )
    indices: dict[ImageRegion, int] = {}
    index_groups = [[indices.setdefault(region, len(indices)) for region in x] for x in groups]
    regions, components = list(indices), DisjointSet(len(indices))
    for index_group in index_groups:
        for index in index_group[1:]:
            components.merge_into(index_group[0], index)
    return {region: regions[components.find_root(index)] for index, region in enumerate(regions)}


def _find_weak_occurrences(
    model: SiteModel, review_state: ReviewState
) -> Iterator[tuple[DefectKey, Occurrence]]:
    for defect_index, defect in enumerate(model.reconstruction.defects):
        for view, box in defect.weak_members:
            photo = model.photos[view]
            observation, image_id = photo.observation, photo.observation.image_id
            if (
                image_id not in review_state.full_reviews
                and image_id not in review_state.photo_marks
            ):
                weak = observation.weak_detections[list_weak_indices(observation)[box]]
                region = ImageRegion(image_id, weak.box, weak.label)
                occurrence = Occurrence(
                    photo.id, image_id, weak.box, weak.label, weak.score, region, True
                )
                yield (model, defect_index), occurrence


def _match_reviewed_regions(
    photo: LocatedPhoto, states: Mapping[ImageRegion, RegionState]
) -> list[Occurrence]:
    """Return an occurrence for each detected defect, then one for each other region of `states`.

    A defect that overlaps a reviewed region takes that region's box and label.
    """
    observation, image_id = photo.observation, photo.observation.image_id
    regions = [ImageRegion(image_id, defect.box, defect.label) for defect in observation.defects]
    rows = [row for row, region in enumerate(regions) if region not in states]
    unmatched_regions = [region for region in states if region not in regions]
    if rows and unmatched_regions:
        ious = compute_iou(
            np.array([regions[row].box for row in rows]),
            np.array([region.box for region in unmatched_regions]),
        )
        candidates = [
            (regions[rows[i]].label != unmatched_regions[j].label, -ious[i, j], rows[i], j)
            for i, j in np.argwhere(ious >= MIN_MATCH_IOU).tolist()
        ]
        # Matching is one-to-one, so rejecting a detection leaves an overlapping one open.
        for *_, row, column in sorted(candidates):
            if regions[row] not in states and unmatched_regions[column] not in regions:
                regions[row] = unmatched_regions[column]
        unmatched_regions = [region for region in unmatched_regions if region not in regions]
    weak_scores = {
        (weak.box, weak.label): weak.score for weak in observation.weak_detections if states
    }
    scores = [(defect.score, False) for defect in observation.defects]
    weak_matches = (weak_scores.get((region.box, region.label)) for region in unmatched_regions)
    occurrences = []
    for region, (score, is_weak) in zip(
        [*regions, *unmatched_regions],
        [*scores, *((x, x is not None) for x in weak_matches)],
        strict=True,
    ):
        box = (state.box if (state := states.get(region)) else None) or region.box
        occurrences.append(
            Occurrence(photo.id, image_id, box, region.label, score, region, is_weak)
        )
    return occurrences
