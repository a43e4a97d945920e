"""work-order.pdf, typeset by Typst from `template.typ`."""

import io
import shutil
from collections.abc import Iterator
from pathlib import Path

import msgspec
import typst
from msgspec.structs import replace
from pypdf import PdfWriter

from insulens.inspection.reporting.work_order.content import TowerEntry, WorkOrder

_PACKAGE_DIRECTORY = Path(__file__).parent
_BATCH_DEFECT_COUNT = 6
"""Typst holds about 1.5 MB for each defect of its last ten documents, so they are kept short."""
_MAX_SECTION_DEFECT_COUNT = 20


def write_pdf(path: Path, work_order: WorkOrder, image_directory: Path) -> None:
    """Write `work_order` as a PDF file. The Typst source is added to `image_directory`."""
    source_path = Path(shutil.copy(_PACKAGE_DIRECTORY / "template.typ", image_directory))
    fonts = typst.Fonts(font_paths=[_PACKAGE_DIRECTORY / "fonts"])
    writer = PdfWriter()
    writer.add_metadata({"/Title": f"Work order: {work_order.title}"})

    def append_part(part: WorkOrder) -> None:
        # The template reads the text as JSON strings, which Typst never parses as markup.
        inputs = {"order": msgspec.json.encode(part).decode(), "page": str(len(writer.pages) + 1)}
        content = typst.compile(
            source_path, root=image_directory, font_paths=fonts, sys_inputs=inputs, pdf_tags=False
        )
        writer.append(io.BytesIO(content))

    listed_towers = [tower for tower in work_order.towers if tower.defects or tower.coverage_gaps]
    append_part(replace(work_order, towers=listed_towers))
    for towers in _iter_tower_batches(listed_towers):
        append_part(replace(work_order, towers=towers))
    writer.write(path)


def _iter_tower_batches(towers: list[TowerEntry]) -> Iterator[list[TowerEntry]]:
    """Yield the towers that have defects. One with very many is split into several sections."""
    batch: list[TowerEntry] = []
    for tower in towers:
        for start in range(0, len(tower.defects), _MAX_SECTION_DEFECT_COUNT):
            defects = tower.defects[start : start + _MAX_SECTION_DEFECT_COUNT]
            batch.append(replace(tower, defects=defects, first_number=start + 1))
            if sum(len(section.defects) for section in batch) >= _BATCH_DEFECT_COUNT:
                yield batch
                batch = []
    if batch:
        yield batch
