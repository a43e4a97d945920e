from itertools import islice

from insulens.media.discovery import InputFile
from insulens.runtime.streaming import count_input_frames, stream_results
from insulens.system.parallel import get_cpu_count
from tests.media.factories import encode_image, make_image, write_video
from tests.runtime.fakes import build_detector


def test_stream_results_preserves_order_and_bounds_read_ahead(tmp_path):
    (tmp_path / "a.jpg").write_bytes(encode_image())
    inputs = (InputFile(tmp_path / "a.jpg", str(number)) for number in range(10**6))
    assert [result.path for result in islice(stream_results(build_detector(), inputs), 5)] == list(
        "01234"
    )
    assert int(next(inputs).name) <= 6 + 3 * get_cpu_count()


def test_stream_results_truncated_video_yields_frames_then_error(tmp_path):
    path = write_video(tmp_path / "a.avi", [make_image(seed=seed) for seed in range(40)])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    *frames, last = stream_results(build_detector(), [InputFile(path, "a.avi")])
    assert [(frame.time, frame.error) for frame in frames[:2]] == [(0, None), (0.5, None)]
    assert "ends after" in last.error
    assert count_input_frames([InputFile(path, "a.avi")]) == 8
