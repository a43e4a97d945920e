"""The YAML file of a YOLO dataset, which has the class names and the paths of the splits."""

import math
import os
import re
from pathlib import Path
from typing import Any

import msgspec
import yaml

from insulens.data.dataset import parse_split_name
from insulens.data.diagnostics import AnnotationError, Diagnostic
from insulens.data.formats.file_index import FileIndex, split_path
from insulens.data.formats.list_files import read_photo_list
from insulens.data.formats.text import normalize_name, read_text
from insulens.system.errors import InsulensError


class YoloConfig(msgspec.Struct):
    file: Path
    class_names: dict[int, str] | None
    base_path: str
    splits: dict[str, list[str]]
    keypoint_value_count: int = 0
    """In a pose dataset, the number of values that follow the box in each row."""


class _StringLoader(yaml.SafeLoader):
    """Loads every non-null scalar as a string, because a class may be named `no` or `007`."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        first_character: [resolver for resolver in resolvers if resolver[0].endswith(":null")]
        for first_character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def find_config(file_index: FileIndex) -> YoloConfig | None:
    """Return the dataset's configuration: a YAML file with a standard name, or with `names`."""
    standard_files = file_index.find_by_name("data.yaml", "data.yml", "dataset.yaml", "dataset.yml")
    configs = [
        read_config(file)
        for file in standard_files
        if len(file.parts) == len(standard_files[0].parts)
    ]
    for file in [] if configs else file_index.find_by_suffix(".yaml", ".yml"):
        if re.search(rb"(?m)^\W*names\W*:", file.read_bytes()):
            configs.append(read_config(file))
    if len({config.file.parent if standard_files else config.file for config in configs}) > 1:
        raise InsulensError(
            f"{configs[0].file} and {configs[1].file} are two datasets: specify one"
        )
    return configs[0] if configs else None


def read_config(file: Path) -> YoloConfig:
    try:
        fields = msgspec.convert(yaml.load(read_text(file), _StringLoader), dict[str, Any])
        fields = {key.casefold(): value for key, value in fields.items()}
        splits: dict[str, list[str]] = {}
        for key, value in fields.items():
            if value and (split := parse_split_name(key)):
                entries = [value] if isinstance(value, str) else value
                splits.setdefault(split, []).extend(msgspec.convert(entries, list[str]))
        names = fields.get("names")
        names = dict(enumerate(names)) if isinstance(names, list) else names
        if isinstance(names, str):
            names = None  # In Darknet, this is the path of obj.names.
        names = msgspec.convert(names, dict[int, str] | None, strict=False)
        names = names and {class_id: normalize_name(name) for class_id, name in names.items()}
        base_path = msgspec.convert(fields.get("path") or ".", str)
        keypoint_shape = msgspec.convert(fields.get("kpt_shape") or [0], list[int], strict=False)
        return YoloConfig(file, names, base_path, splits, math.prod(keypoint_shape))
    except AnnotationError as error:
        raise InsulensError(str(error.to_diagnostic(file))) from None
    except (yaml.YAMLError, msgspec.ValidationError, RecursionError) as error:
        location = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or " ".join(str(error).split())
        message = f"{cause}: write `names` and the splits as plain YAML text and lists"
        diagnostic = Diagnostic("error", file, message, location and location.line + 1)
        raise InsulensError(str(diagnostic)) from None


def resolve_splits(
    file_index: FileIndex, config: YoloConfig, diagnostics: list[Diagnostic]
) -> dict[str, list[Path]]:
    """Return the photos of each split in `config`. Their directories are added to `file_index`."""
    splits: dict[str, list[Path]] = {}
    for split, entries in config.splits.items():
        photos = splits[split] = []
        for entry in entries:
            path = _resolve_entry(config, entry)
            if path is None:
                matches = [
                    photo for photo in file_index.photos if file_index.infer_split(photo) == split
                ]
                photos += matches
                hint = f"the directories named {split} are read" if matches else "correct the path"
                message = f"{split}: {entry!r} does not exist: {hint}"
                diagnostics.append(
                    Diagnostic("repaired" if matches else "omitted", config.file, message)
                )
                continue
            declared = Path(config.base_path, entry)
            if declared.is_absolute() and os.path.exists(declared) and not declared.samefile(path):
                message = f"{split}: {path}, beside this file, is read instead of {declared}"
                diagnostics.append(Diagnostic("note", config.file, message))
            if path.is_dir():
                file_index.add_photo_directory(path)
                prefix = f"{path}{os.sep}"
                photos += [photo for photo in file_index.photos if str(photo).startswith(prefix)]
            else:
                photos += read_photo_list(file_index, path, diagnostics)
    return splits


def _resolve_entry(config: YoloConfig, entry: str) -> Path | None:
    """Return the directory or list file for `entry`, also in a moved or Roboflow dataset."""
    directory = config.file.parent
    entry, base_path = entry.strip().replace("\\", "/"), config.base_path.replace("\\", "/")
    parts = [part for part in split_path(entry) if part != ".."]
    # A path suffix without the split's name could be the directory of all photos.
    min_length = 2 if len(parts) > 1 and parse_split_name(parts[-2]) else 1
    suffixes = [directory.joinpath(*parts[start:]) for start in range(len(parts) - min_length + 1)]
    candidates = [directory / base_path / entry, directory / entry, *suffixes]
    # In a copied dataset, the files beside the YAML take priority over the original location.
    if entry.startswith("../") or os.path.isabs(base_path):
        candidates = suffixes[:1] + candidates
    return next((Path(os.path.abspath(path)) for path in candidates if os.path.exists(path)), None)
