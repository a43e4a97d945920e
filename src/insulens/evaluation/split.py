"""The dataset split on which a model is evaluated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from insulens.core.model_card import ModelCard
from insulens.data.dataset import Dataset, parse_split_name
from insulens.data.duplicates.leakage import remove_leaked_samples
from insulens.data.sample import Sample
from insulens.data.splitting.stratified import ensure_validation_split


@dataclass(frozen=True, slots=True, eq=False)
class Split:
    """One split of `dataset`. `samples` excludes the duplicates of training images."""

    dataset: Dataset
    name: str
    samples: list[Sample]

    @classmethod
    def from_dataset(
        cls, dataset: Dataset, name: str | None = None, cards: Sequence[ModelCard] = ()
    ) -> Self:
        """Select a split of `dataset`.

        Args:
            dataset: The annotated images.
            name: The split's name. The default is the first of val, test and train that exists.
            cards: The cards of the evaluated models. If `dataset` has no val split and one of them
                was trained on it, the val split that training held out is recreated.
        """
        fingerprints = {card.dataset_fingerprint for card in cards if card.dataset_fingerprint}
        if (
            "val" not in dataset.splits
            and fingerprints
            and dataset.compute_fingerprint() in fingerprints
        ):
            dataset = ensure_validation_split(dataset)
        dataset = dataset.expand_ignore_regions()
        name = name or next((key for key in ("val", "test") if key in dataset.splits), "train")
        return cls(dataset, parse_split_name(name) or name, remove_leaked_samples(dataset, name))

    @property
    def duplicate_count(self) -> int:
        """The number of images that are excluded as duplicates of training images."""
        return len(self.dataset.get_split(self.name)) - len(self.samples)
