import json

import pytest
from torch import nn
from typer.testing import CliRunner

from insulens.cli.main import app
from insulens.config.spec import ModelSpec
from insulens.nn.cdgc import CoordinateAttention, DynamicConv, build_cdgc_layers
from insulens.nn.complexity import compute_gflops, count_parameters
from insulens.nn.csram import ChannelSpatialAttention, build_attention_block
from insulens.nn.lseam import LSEAM
from insulens.nn.network import Network

BIN_COUNT = 16
"""Published counts include the DFL's bin indices, which are not parameters here."""
V8 = {"family": "yolov8"}
SPD = V8 | {"downsampling": "spd"}
CSRAM = SPD | {"attention": "csram"}
LID = {"bottleneck": "cdgc", "head": "lseam"}
S = {"scale": "s"}


@pytest.mark.parametrize(
    ("options", "classes", "count", "expected_gflops"),
    [
        (V8, 80, 3_157_200, 8.744),
        (V8, 4, 3_011_628, 8.086),
        (V8, 5, 3_011_823, 8.087),
        (V8 | S, 80, 11_166_560, 28.603),
        (V8 | S, 4, 11_137_148, 28.439),
        (V8 | S, 5, 11_137_535, 28.441),
        ({}, 80, 2_624_080, 6.481),
        ({}, 4, 2_590_620, 6.314),
        ({}, 5, 2_590_815, 6.315),
        (S, 80, 9_458_752, 21.467),
        (S, 4, 9_429_340, 21.303),
        (S, 5, 9_429_727, 21.306),
        ({"head": "lseam"}, 4, 2_664_540, 5.675),
        ({"bottleneck": "cdgc"}, 4, 2_701_912, 6.023),
        (LID, 4, 2_775_832, 5.385),
        (LID, 5, 2_776_027, None),
        (LID, 80, 2_790_652, None),
        ({"bottleneck": "cdgc-plain-only"}, 4, 2_691_392, 6.226),
        (LID | {"bottleneck": "cdgc-plain-only"}, 4, 2_765_312, 5.587),
        (SPD, 5, 4_188_159, 11.184),
        (SPD | S, 5, 15_840_287, 40.297),
        (SPD | {"attention": "scconv"}, 5, 4_345_407, 11.469),
        (SPD | S | {"attention": "scconv"}, 5, 16_466_591, 41.437),
        (CSRAM, 5, 4_356_453, 11.470),
        (SPD | {"attention": "scrm"}, 5, 4_356_453, 11.470),
        (CSRAM | S, 5, 16_509_893, 41.439),
        (CSRAM | {"downsampling": "spd-1x1"}, 5, 2_962_277, 7.800),
        (CSRAM | S | {"downsampling": "spd-1x1"}, 5, 10_936_261, 27.388),
    ],
)
def test_counts_equal_reference(options, classes, count, expected_gflops):
    network = Network(ModelSpec(**options), classes)
    assert count_parameters(network) + BIN_COUNT == count
    if expected_gflops:
        # The reference counts the DFL's decoding, 0.0011 G, and rounds.
        assert compute_gflops(network) == pytest.approx(expected_gflops, abs=0.0016)


@pytest.mark.parametrize(
    ("options", "millions"),
    [({}, 2.59), ({"bottleneck": "cdgc"}, 2.69), ({"head": "lseam"}, 2.66), (LID, 2.76)],
)
def test_counts_are_within_one_percent_of_lid_yolo_paper(options, millions):
    assert count_parameters(Network(ModelSpec(**options), 4)) == pytest.approx(
        millions * 1e6, rel=0.01
    )


@pytest.mark.parametrize(
    ("block", "count"),
    [
        (DynamicConv(32, 64), 51_332),
        (CoordinateAttention(64), 6_336),
        (nn.Sequential(*build_cdgc_layers(64, "silu")), 76_292),
        (LSEAM(64, "silu"), 33_280),
        (build_attention_block("scconv", 64), 7_616),
        (ChannelSpatialAttention(64, parallel=False), 610),
    ],
)
def test_block_parameter_counts_equal_reference(block, count):
    assert count_parameters(block) == count


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        (V8, "464 4672 7360 18560 49664 73984 197632 295424 460288 164608 "
             "148224 37248 36992 123648 147712 493056 752076"),
        ({}, "464 4672 6640 36992 26080 147712 87040 295424 346112 164608 249728 "
             "111296 32096 36992 86720 147712 378880 431436"),
        (LID, "464 4672 9156 36992 35972 147712 88328 295424 350728 164608 249728 "
              "150532 41988 36992 125956 147712 383496 505356"),
    ],
)  # fmt: skip
def test_layer_parameter_counts_equal_reference(options, counts):
    network = Network(ModelSpec(**options), 4)
    layers = [layer for stage in network.backbone.children() for layer in stage]
    layers += [*network.neck.children(), network.head]
    assert [str(count_parameters(layer)) for layer in layers] == counts.split()


def test_models_command_lists_presets():
    presets = json.loads(CliRunner().invoke(app, ["models", "--json"]).stdout)
    by_name = {row["name"]: row for row in presets}
    assert by_name.keys() >= {"default", "yolo11n", "yolo11s", "yolov8n", "yolov8s", "csram-yolo"}
    assert by_name["lid-yolo"]["parameters"] == 2_775_832 - BIN_COUNT
    assert by_name["lid-yolo"]["gflops"] == 5.385
