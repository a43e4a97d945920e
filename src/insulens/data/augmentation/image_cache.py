"""A cache of decoded training photos, with a memory budget."""

from typing import NamedTuple

from insulens.core.view import Frame
from insulens.data.augmentation.targets import Targets
from insulens.data.sample import Sample
from insulens.media.photos import read_photo
from insulens.system.errors import InsulensError, UnreadableError


class AnnotatedImage(NamedTuple):
    frame: Frame
    targets: Targets


class ImageCache:
    """Keeps the first photos loaded, up to `budget_bytes`.

    Access is random, so an eviction policy would not raise the hit rate.
    """

    def __init__(self, budget_bytes: int) -> None:
        self._free_bytes = budget_bytes
        self._images: dict[Sample, AnnotatedImage] = {}
        self.is_full = False

    def load_image(self, sample: Sample, long_side: int) -> AnnotatedImage:
        """Decode `sample` at `long_side` or more, which must be the same on every call."""
        if sample in self._images:
            return self._images[sample]
        try:
            frame = read_photo(sample.path, long_side)
        except UnreadableError as error:
            raise InsulensError(
                f"{sample.path} can no longer be read ({error}): restore it, then resume"
            ) from error
        image = AnnotatedImage(frame, build_targets(sample))
        if frame.pixels.nbytes <= self._free_bytes:
            self._free_bytes -= frame.pixels.nbytes
            self._images[sample] = image
        else:
            self.is_full = True
        return image


def build_targets(sample: Sample) -> Targets:
    """Return the targets of `sample`. A crowd box is neither one object nor background."""
    return Targets.from_columns(sample.boxes, sample.labels, sample.crowd)
