import pytest

from insulens.system.errors import InsulensError
from insulens.system.filesystem import (
    prepare_output_directory,
    read_output_command,
    replace_atomically,
)


def test_prepare_output_directory_rejects_other_commands(tmp_path):
    prepare_output_directory(tmp_path / "output", "train")
    (tmp_path / "output" / "model").write_text("")
    prepare_output_directory(tmp_path / "output", "train")
    assert read_output_command(tmp_path / "output") == "train"
    for directory in (tmp_path, tmp_path / "output", tmp_path / "output" / "model"):
        with pytest.raises(InsulensError, match="use a new or empty directory"):
            prepare_output_directory(directory, "inspect")


def test_replace_atomically_failure_preserves_original(tmp_path):
    path = tmp_path / "file.txt"
    path.write_text("old")
    with pytest.raises(KeyError), replace_atomically(path) as temporary_path:
        temporary_path.write_text("half")
        raise KeyError
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("file.txt", "old")]
