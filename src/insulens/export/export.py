"""The `export` command: convert a trained model to a deployment file."""

from pathlib import Path

from insulens.core.model_card import BUNDLED_MODEL_DIRECTORY, CARD_KEY, resolve_model_file
from insulens.data.io.loader import load_dataset
from insulens.export.quantization.int8 import write_int8
from insulens.export.refiner import read_cascade
from insulens.export.to_onnx import write_onnx
from insulens.nn.weights import load_model, save_model
from insulens.system.errors import InsulensError
from insulens.system.filesystem import read_output_command


def export_model(
    model: Path | str,
    output_path: Path | str,
    *,
    int8: bool = False,
    data: Path | str | None = None,
    refiner: bool = True,
) -> Path:
    """Export a trained model.

    Args:
        model: A safetensors file or a training output directory.
        output_path: Its suffix selects the format: `.onnx`, or `.safetensors` in half precision.
        int8: Quantize the ONNX model to INT8. Requires `data`.
        data: The dataset for INT8 calibration and validation.
        refiner: Keep the model's refiner, if it has one, in a float ONNX file.

    Returns:
        The path of the written file.
    """
    source_path, output_path = resolve_model_file(model, ".safetensors"), Path(output_path)
    suffix = output_path.suffix.lower()
    if suffix not in (".onnx", ".safetensors") or output_path.is_dir():
        raise InsulensError(
            f"--out {output_path} must be a file that ends in .onnx or .safetensors"
        )
    if int8 and suffix != ".onnx":
        raise InsulensError(
            f"--int8 requires ONNX output: use --out {output_path.with_suffix('.onnx')}"
        )
    if int8 and data is None:
        raise InsulensError(
            "--int8 requires labeled photos for calibration and validation: pass --data DATA"
        )
    if data is not None and not int8:
        raise InsulensError("--data is used only with --int8: add --int8 or remove --data")
    if output_path.exists():
        _validate_overwrite(output_path, source_path, int8)
    network, card = load_model(source_path)
    dataset = None if data is None else load_dataset(data)
    output_path.parent.mkdir(parents=True, exist_ok=True)
    if dataset is not None:
        write_int8(network, card, dataset, output_path)
    elif suffix == ".onnx":
        if refiner and (cascade := read_cascade(source_path, card)):
            write_onnx(network, cascade.card, output_path, refiner_bytes=cascade.refiner_bytes)
        else:
            write_onnx(network, card, output_path)
    else:
        save_model(network, card, output_path, half=True)
    return output_path


def _validate_overwrite(output_path: Path, source_path: Path, int8: bool) -> None:
    """Allow overwriting only a previous export, or the source's ONNX file with a float export."""
    hint = "use another path for --out"
    is_source_onnx = output_path.resolve() == source_path.resolve().with_suffix(".onnx")
    is_bundled = source_path.parent == BUNDLED_MODEL_DIRECTORY
    if output_path.samefile(source_path) or (is_source_onnx and (int8 or is_bundled)):
        raise InsulensError(f"{output_path} is the model to export: {hint}")
    is_training_output = (
        output_path.stem == "model" and read_output_command(output_path.parent) == "train"
    )
    if is_training_output and not is_source_onnx:
        raise InsulensError(f"{output_path} is the output of another training: {hint}")
    if output_path.stat().st_size and CARD_KEY.encode() not in output_path.read_bytes():
        raise InsulensError(f"{output_path} exists and is not an insulens model: {hint}")
