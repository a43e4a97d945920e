"""LID-YOLO's weather protocol: after splitting, add one copy of each photo in a random weather."""

from dataclasses import replace
from pathlib import Path

import msgspec
from numpy.random import Generator

from insulens.core.view import Frame
from insulens.data.dataset import Dataset, get_relative_path
from insulens.data.io.derivation import (
    DerivationResult,
    Variants,
    build_variant_path,
    create_sample_rng,
    derive_dataset,
)
from insulens.data.io.writer import prepare_dataset_output, validate_replaceable
from insulens.data.sample import Sample
from insulens.data.weather import WEATHERS, render_weather, sample_weather_parameters
from insulens.system.errors import InsulensError
from insulens.system.filesystem import write_json

MANIFEST_FILENAME = "weather.json"


class ManifestEntry(msgspec.Struct):
    photo: str
    source: str
    weather: str
    parameters: dict[str, float]


class Manifest(msgspec.Struct, kw_only=True):
    format_version: int = 1
    seed: int
    entries: list[ManifestEntry] = msgspec.field(name="copies")


def write_weathered(dataset: Dataset, out: Path, seed: int = 0) -> DerivationResult:
    """Write `dataset` in YOLO format, with a weather-augmented copy of each clear photo.

    Args:
        dataset: The source dataset.
        out: The output directory. Its `weather.json` lists the sampled parameters.
        seed: The random seed.
    """
    if not any(_is_clear(split, sample) for split, sample in dataset.iter_samples()):
        raise InsulensError(f"every photo in {dataset.root} already has weather: use clear photos")
    prepare_dataset_output(out, "data weather", [dataset])
    validate_replaceable(out)
    (out / MANIFEST_FILENAME).unlink(missing_ok=True)
    result = derive_dataset(dataset, out, seed, _is_clear, _generate_variants, keep_sources=True)
    entries = [
        ManifestEntry(
            path.as_posix(),
            get_relative_path(source.path, dataset.root),
            *_sample_weather(create_sample_rng(seed, source)),
        )
        for source, path in result.generated
    ]
    write_json(out / MANIFEST_FILENAME, Manifest(seed=seed, entries=entries))
    return result


def _is_clear(split: str, sample: Sample) -> bool:
    return sample.weather == "clear"


def _sample_weather(rng: Generator) -> tuple[str, dict[str, float]]:
    weather = WEATHERS[rng.integers(len(WEATHERS))]
    return weather, sample_weather_parameters(weather, rng)


def _generate_variants(sample: Sample, frame: Frame, rng: Generator) -> Variants:
    weather, parameters = _sample_weather(rng)
    variant = replace(sample, path=build_variant_path(sample, weather), weather=weather)
    yield variant, render_weather(frame.pixels, weather, parameters, rng)
