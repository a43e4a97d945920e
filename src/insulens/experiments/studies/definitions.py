"""The studies and their rows. Each row is a preset with overrides, and is defined once."""

from typing import NamedTuple

from insulens.system.errors import InsulensError

HARD_CLASS_PLACEHOLDER = "{hard class}"
"""In a setting's key, replaced by the class that the balancing study oversamples."""


class RowSpec(NamedTuple):
    """The recipe of a table row: `preset` with `settings` applied."""

    preset: str
    settings: dict[str, str]


class Study(NamedTuple):
    """The definition of one table."""

    description: str
    row_labels: dict[str, str]
    """The display label of each row, by its key in `ROW_SPECS`."""


_NO_CDGC, _NO_LSEAM = {"model.bottleneck": "plain"}, {"model.head": "plain"}
_NO_SPD, _CIOU = {"model.downsampling": "conv"}, {"loss.box": "ciou"}
_YOLO11_BASELINE = _NO_CDGC | _NO_LSEAM | _CIOU

# A baseline derives from the preset of its paper, so all rows of a table have the same schedule.
ROW_SPECS = {
    "yolo11n": RowSpec("lid-yolo", _YOLO11_BASELINE),
    "cdgc": RowSpec("lid-yolo", _NO_LSEAM | _CIOU),
    "lseam": RowSpec("lid-yolo", _NO_CDGC | _CIOU),
    "nwd-mpdiou": RowSpec("lid-yolo", _NO_CDGC | _NO_LSEAM),
    "cdgc-lseam": RowSpec("lid-yolo", _CIOU),
    "cdgc-nwd-mpdiou": RowSpec("lid-yolo", _NO_LSEAM),
    "lseam-nwd-mpdiou": RowSpec("lid-yolo", _NO_CDGC),
    "lid-yolo": RowSpec("lid-yolo", {}),
    "beta-half": RowSpec("lid-yolo", {"loss.beta": "half"}),
    "beta-iou-squared": RowSpec("lid-yolo", {"loss.beta": "iou-squared"}),
    "beta-iou-root": RowSpec("lid-yolo", {"loss.beta": "iou-root"}),
    "giou": RowSpec("lid-yolo", {"loss.box": "giou"}),
    "mpdiou": RowSpec("lid-yolo", {"loss.box": "mpdiou"}),
    "balanced": RowSpec("lid-yolo", {f"views.balance.{HARD_CLASS_PLACEHOLDER}": "2"}),
    "lid-yolov8n": RowSpec("lid-yolo", _YOLO11_BASELINE | {"model.family": "yolov8"}),
    "yolo11s": RowSpec("lid-yolo", _YOLO11_BASELINE | {"model.scale": "s"}),
    "yolov8n": RowSpec("csram-yolo", _NO_SPD | _CIOU | {"model.attention": "none"}),
    "spd-scconv": RowSpec("csram-yolo", _CIOU | {"model.attention": "scconv"}),
    "spd-csram": RowSpec("csram-yolo", _CIOU),
    "spd-scrm": RowSpec("csram-yolo", _CIOU | {"model.attention": "scrm"}),
    "csram-yolo": RowSpec("csram-yolo", {}),
    "default-ciou": RowSpec("default", _CIOU),
    "default-nwd-mpdiou": RowSpec("default", {"loss.box": "nwd-mpdiou"}),
    "default-focal-wiou": RowSpec("default", {"loss.box": "focal-wiou"}),
}

STUDIES = {
    "lid-ablation": Study(
        "LID-YOLO's table 3: C3k2-CDGC, Detect-LSEAM and NWD-MPDIoU, each on and off",
        {
            "yolo11n": "YOLO11n",
            "cdgc": "CDGC",
            "lseam": "LSEAM",
            "nwd-mpdiou": "NWD-MPDIoU",
            "cdgc-lseam": "CDGC + LSEAM",
            "cdgc-nwd-mpdiou": "CDGC + NWD-MPDIoU",
            "lseam-nwd-mpdiou": "LSEAM + NWD-MPDIoU",
            "lid-yolo": "LID-YOLO",
        },
    ),
    "lid-beta": Study(
        "LID-YOLO's table 4: the weighting of NWD and MPDIoU",
        {
            "beta-half": "β = 0.5",
            "lid-yolo": "β = IoU",
            "beta-iou-squared": "β = IoU²",
            "beta-iou-root": "β = √IoU",
        },
    ),
    "lid-losses": Study(
        "LID-YOLO's table 5: box losses",
        {"cdgc-lseam": "CIoU", "giou": "GIoU", "mpdiou": "MPDIoU", "lid-yolo": "NWD-MPDIoU"},
    ),
    "lid-comparison": Study(
        "LID-YOLO's table 6: comparison with other detectors",
        {
            "lid-yolov8n": "YOLOv8n",
            "yolo11n": "YOLO11n",
            "yolo11s": "YOLO11s",
            "lid-yolo": "LID-YOLO",
        },
    ),
    "lid-balancing": Study(
        "LID-YOLO's table 7: before and after balancing the hard class",
        {"lid-yolo": "before balancing", "balanced": "after balancing"},
    ),
    "csram-ablation": Study(
        "The SPD/CSRAM paper's cumulative ablation",
        {
            "yolov8n": "YOLOv8n",
            "spd-scconv": "SPDConv + SCConv",
            "spd-csram": "SPDConv + CSRAM",
            "csram-yolo": "SPDConv + CSRAM + Focal-WIoU",
        },
    ),
    "csram-attention": Study(
        "Serial versus parallel channel and spatial attention",
        {"spd-scrm": "parallel (SCRM)", "spd-csram": "serial (CSRAM)"},
    ),
    "csram-comparison": Study(
        "The SPD/CSRAM paper's comparison with other detectors",
        {"yolov8n": "YOLOv8n", "csram-yolo": "SPDConv + CSRAM + Focal-WIoU"},
    ),
    "default-losses": Study(
        "Both papers' box losses on the default network",
        {
            "default-ciou": "CIoU",
            "default-nwd-mpdiou": "NWD-MPDIoU",
            "default-focal-wiou": "Focal-WIoU",
        },
    ),
}


def get_study(name: str) -> Study:
    """Return `STUDIES[name]`, or raise InsulensError if `name` is unknown."""
    if name not in STUDIES:
        raise InsulensError(f"unknown study {name!r}: use one of {', '.join(STUDIES)}")
    return STUDIES[name]
