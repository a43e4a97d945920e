"""An index of a dataset's files that matches label files to photos in any directory layout."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import takewhile
from pathlib import Path

from insulens.data.dataset import CONTENT_TYPE_WORDS, SPLIT_ALIASES, extract_words, parse_split_name
from insulens.data.diagnostics import Diagnostic
from insulens.media.photos import PHOTO_SUFFIXES
from insulens.system.filesystem import walk_files

_SKIPPED_DIRECTORIES = {"__MACOSX", "SegmentationClass", "SegmentationObject"}


def split_path(text: str) -> list[str]:
    """Return the components of a POSIX or Windows path."""
    return [part for part in text.strip().replace("\\", "/").split("/") if part not in ("", ".")]


def _fold_name(name: str) -> str:
    """Return a lookup key: Windows ignores letter case, and macOS decomposes accented letters."""
    return unicodedata.normalize("NFC", name).casefold()


@lru_cache(maxsize=4096)
def _compute_directory_key(directory: str) -> tuple[str, ...]:
    names = [name.casefold() for name in split_path(directory)]
    return tuple(SPLIT_ALIASES.get(name, name) for name in names if name not in CONTENT_TYPE_WORDS)


def get_subset_key(file: Path) -> tuple[str, ...]:
    """Return a key that is equal for files in `a/images/val` and in `a/valid/labels`."""
    return _compute_directory_key(os.path.dirname(file))


class FileIndex:
    """Every file under `root` and under the directories that are added later."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.photos: list[Path] = []
        self.diagnostics: list[Diagnostic] = []
        self._files_by_suffix: dict[str, list[Path]] = defaultdict(list)
        self._photo_by_path: dict[str, Path] = {}
        self._photos_by_stem: dict[str, list[Path]] = defaultdict(list)
        self._photos_by_subset: dict[tuple[str, ...], dict[str, list[Path]]] = {}
        self._visited_directories: set[Path] = set()
        self._split_by_directory: dict[str, str | None] = {}
        self.add_directory(root)

    def add_directory(self, root: Path) -> None:
        """Index the files under `root`, except hidden files."""

        def skip_directory(directory: Path) -> bool:
            is_excluded = directory != root and (
                directory.name in _SKIPPED_DIRECTORIES or _is_link_to_ancestor(directory)
            )
            if is_excluded or directory in self._visited_directories:
                return True
            self._visited_directories.add(directory)
            return False

        for file in walk_files(root, skip_directory=skip_directory, on_error=self._record_error):
            if not file.name.startswith("."):
                self._add_file(file, *os.path.splitext(_fold_name(file.name)))

    def add_photo_directory(self, directory: Path) -> None:
        """Index `directory`, which may be outside the root, and its YOLO label directory."""
        if directory in self._visited_directories:
            return
        prefix, separator, suffix = f"{directory}{os.sep}".rpartition(f"{os.sep}images{os.sep}")
        for candidate in (directory, Path(prefix, "labels", suffix)) if separator else (directory,):
            if candidate.is_dir():
                self.add_directory(candidate)

    def _record_error(self, error: OSError) -> None:
        message = f"{error.strerror}: restore the directory or its permissions"
        self.diagnostics.append(Diagnostic("error", Path(error.filename), message))

    def _add_file(self, file: Path, stem: str, suffix: str) -> None:
        if suffix not in PHOTO_SUFFIXES:
            self._files_by_suffix[suffix].append(file)
            return
        self.photos.append(file)
        self._photo_by_path[str(file)] = file
        self._photos_by_stem[stem].append(file)
        subset = self._photos_by_subset.setdefault(get_subset_key(file), {})
        subset.setdefault(stem, []).append(file)

    def find_by_suffix(self, *suffixes: str) -> list[Path]:
        """Return the files, other than photos, that have one of the lowercase `suffixes`."""
        return [file for suffix in suffixes for file in self._files_by_suffix[suffix]]

    def find_by_name(self, *names: str) -> list[Path]:
        """Return the files with one of `names`, ignoring case, by ascending directory depth."""
        suffixes = dict.fromkeys(os.path.splitext(name)[1] for name in names)
        files = [file for file in self.find_by_suffix(*suffixes) if file.name.casefold() in names]
        return sorted(files, key=lambda file: (len(file.parts), names.index(file.name.casefold())))

    def infer_split(self, file: Path) -> str | None:
        """Return the split denoted by the nearest parent directory of `file` below the root."""
        directory = os.path.dirname(file)
        if directory not in self._split_by_directory:
            names = reversed(split_path(os.path.relpath(directory, self.root)))
            self._split_by_directory[directory] = next(
                filter(None, map(parse_split_name, names)), None
            )
        return self._split_by_directory[directory]

    def match_label_file(self, label_file: Path) -> list[Path]:
        """Return the photos that best match the name of `label_file`; several if ambiguous."""
        photos = self._match_stem(label_file.stem, label_file)
        stem, suffix = os.path.splitext(label_file.stem)
        if photos or suffix.casefold() not in PHOTO_SUFFIXES:
            return photos
        # Some tools append their suffix to the photo's full name, as in `a.jpg.txt`.
        photos = self._match_stem(stem, label_file)
        return _select_best(photos, lambda photo: photo.suffix.casefold() == suffix.casefold())

    def _match_stem(self, original_stem: str, label_file: Path) -> list[Path]:
        stem, subset_key = _fold_name(original_stem), get_subset_key(label_file)
        subset = self._photos_by_subset.get(subset_key, {})
        if "ImageSets" in label_file.parts[-3:]:
            return []
        if stem in subset:
            return _select_best(subset[stem], lambda photo: photo.stem == original_stem)
        # The corresponding photo directory lacks this stem, so a match elsewhere is another photo.
        if subset and subset_key != _compute_directory_key(str(self.root)):
            return []
        return self._select_nearest(self._photos_by_stem.get(stem, []), label_file)

    def resolve_reference(self, reference: str, source_file: Path) -> list[Path]:
        """Return the photos that best match `reference`, a path or a name in `source_file`.

        The path may come from another computer, so it is matched from its last component.
        """
        parts = split_path(reference)
        if not parts:
            return []
        posix_path = reference.strip().replace("\\", "/")
        for base in (os.path.dirname(source_file), self.root):
            if photo := self._photo_by_path.get(os.path.normpath(os.path.join(base, posix_path))):
                return [photo]
        name = _fold_name(parts[-1])
        stem, suffix = os.path.splitext(name)
        photos = self._photos_by_stem.get(stem) if suffix in PHOTO_SUFFIXES else None
        photos = photos or self._photos_by_stem.get(name, [])
        if len(parts) > 1 and (split := parse_split_name(parts[-2])):
            photos = [photo for photo in photos if self.infer_split(photo) in (split, None)]
        if len(photos) > 1:
            parents = _compute_directory_key("/".join(parts[:-1]))[::-1]
            photos = _select_best(
                photos, lambda photo: _count_common_prefix(get_subset_key(photo)[::-1], parents)
            )
        photos = self._select_nearest(photos, source_file)
        photos = _select_best(
            photos, lambda photo: self.infer_split(photo) in extract_words(source_file.stem)
        )
        return _select_best(photos, lambda photo: _fold_name(photo.name) == name)

    def _select_nearest(self, photos: list[Path], file: Path) -> list[Path]:
        if split := self.infer_split(file):
            photos = [photo for photo in photos if self.infer_split(photo) in (split, None)]
        names = set(get_subset_key(file))
        return _select_best(photos, lambda photo: len(names.intersection(get_subset_key(photo))))


def _is_link_to_ancestor(directory: Path) -> bool:
    return directory.is_symlink() and directory.parent.resolve().is_relative_to(directory.resolve())


def _select_best(photos: list[Path], score_photo: Callable[[Path], int]) -> list[Path]:
    if len(photos) < 2:
        return photos
    scores = [score_photo(photo) for photo in photos]
    max_score = max(scores)
    return [photo for photo, score in zip(photos, scores, strict=True) if score == max_score]


def _count_common_prefix(first: Iterable[str], second: Iterable[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, first, second)))


def describe_unmatched(
    reference: str, matches: list[Path], file: Path, line: int | None = None
) -> Diagnostic:
    """Return the diagnostic for a `reference` in `file` that has zero or several `matches`."""
    if not matches:
        message = f"no photo is named {reference!r}: restore the photo"
        return Diagnostic("omitted", file, message, line)
    message = f"{reference!r} matches both {matches[0]} and {matches[1]}: rename one of them"
    return Diagnostic("error", file, message, line)
