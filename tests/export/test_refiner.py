import pickle

import msgspec
import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from insulens.config.presets import build_recipe
from insulens.config.spec import ModelSpec
from insulens.export.export import export_model
from insulens.export.refiner import serialize_refiner
from insulens.export.to_onnx import write_onnx
from insulens.nn.torch_backend import TorchBackend
from insulens.nn.weights import save_model
from insulens.runtime.backends.onnx_backend import OnnxBackend
from insulens.runtime.backends.refiner_trailer import append_refiner, split_refiner
from tests.nn.factories import build_model_card, build_random_network, generate_image


@pytest.fixture(scope="module")
def cascade(tmp_path_factory):
    """Return a directory with both model files, and the torch network of their refiner."""
    directory = tmp_path_factory.mktemp("cascade")
    network = build_random_network(ModelSpec())
    refiner = build_random_network(build_recipe("large", {"backbone": "convnext_atto"}).model)
    card = build_model_card(network)
    save_model(network, card, directory / "model.safetensors")
    cascade_card = msgspec.structs.replace(card, thresholds={"breakage": 0.5})
    refiner_bytes = serialize_refiner(refiner)
    write_onnx(network, cascade_card, directory / "model.onnx", refiner_bytes=refiner_bytes)
    return directory, refiner


@settings(max_examples=30, derandomize=True)
@given(model=st.binary(max_size=40), refiner=st.binary(min_size=1, max_size=400))
def test_trailer_round_trip(model, refiner):
    assert split_refiner(append_refiner(model, refiner)) == (model, refiner)
    assert split_refiner(model) == (model, b"")


def test_other_tools_load_main_model(cascade):
    path = cascade[0] / "model.onnx"
    onnx.checker.check_model(onnx.load(path))
    canvas = generate_image(64, 64)
    scores = onnxruntime.InferenceSession(path).run(["scores"], {"canvas": canvas[None]})[0]
    np.testing.assert_allclose(scores[0], OnnxBackend(path)(canvas).scores, rtol=1e-4)


def test_quantized_refiner_matches_torch_after_pickling(cascade):
    directory, refiner = cascade
    backend = pickle.loads(pickle.dumps(OnnxBackend(directory / "model.onnx")))
    canvas = generate_image(96, 128)
    expected = TorchBackend(refiner, backend.card)(canvas)
    actual = backend.with_thread_count(1).refiner(canvas)
    np.testing.assert_allclose(actual.scores, expected.scores, rtol=0.05)
    np.testing.assert_allclose(actual.boxes, expected.boxes, atol=2)


@pytest.mark.parametrize(("keeps_refiner", "threshold"), [(True, 0.5), (False, 0.25)])
def test_export_uses_card_that_matches_refiner_option(cascade, tmp_path, keeps_refiner, threshold):
    backend = OnnxBackend(export_model(cascade[0], tmp_path / "a.onnx", refiner=keeps_refiner))
    assert (backend.refiner is not None) == keeps_refiner
    assert backend.card.get_threshold("breakage") == threshold
