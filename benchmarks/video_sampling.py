"""Time `detect --mode whole` on video, against a loop that decodes every frame with OpenCV.

Both sides run the same detector on the same two frames a second, so the ratio is the gain from not
decoding the other frames. The videos are pans over a synthetic scene, encoded with ffmpeg.
"""

import argparse
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from insulens import Detector
from insulens.data.scenes import draw_scene
from insulens.media.discovery import find_inputs
from insulens.media.drawing import write_image
from insulens.runtime.streaming import stream_results
from insulens.system.parallel import map_parallel

FRAME_RATE = 30
ENCODINGS = {
    "MPEG-4, keyframe interval 12": "-c:v mpeg4 -g 12",
    "H.264, keyframe interval 8": "-c:v libx264 -preset veryfast -bf 0 -g 8",
    "H.264, keyframe interval 30": "-c:v libx264 -preset veryfast -bf 0 -g 30",
    "H.264 with B-frames, keyframe interval 250": "-c:v libx264 -preset veryfast",
}


def detect_with_insulens(detector: Detector, path: Path) -> int:
    return sum(1 for _ in stream_results(detector, find_inputs([path])))


def detect_with_full_decoding(detector: Detector, path: Path) -> int:
    def iterate_samples() -> Iterator[np.ndarray]:
        capture, frame_index = cv2.VideoCapture(str(path)), 0
        while capture.grab():
            if frame_index % (FRAME_RATE // 2) == 0:
                yield cv2.cvtColor(capture.retrieve()[1], cv2.COLOR_BGR2RGB)
            frame_index += 1

    return sum(1 for _ in map_parallel(detector, iterate_samples()))


def measure_milliseconds(process_video: Callable[[], int]) -> tuple[float, float]:
    """Return the wall and CPU milliseconds for each sampled frame."""
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    scale = 1000 / process_video()
    return (time.perf_counter() - wall_start) * scale, (time.process_time() - cpu_start) * scale


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=6, help="the length of each video")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    detector = Detector.load(mode="whole", thread_count=1)
    print("| 1080p video, 20 Mbit/s | insulens | Every frame decoded | Ratio | Ratio of CPU time |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        image_path, video_path = Path(directory, "scene.png"), Path(directory, "pan.mp4")
        write_image(
            image_path, cv2.resize(draw_scene(np.random.default_rng(0)).image, (2560, 1440))
        )
        for name, encoding in ENCODINGS.items():
            source = ["-loop", "1", "-framerate", str(FRAME_RATE), "-i", str(image_path)]
            filters = "format=yuv420p,crop=1920:1080:3*n:n,noise=alls=4:allf=t"
            options = f"-t {arguments.seconds} -vf {filters} -b:v 20M {encoding}"
            command = ["ffmpeg", "-nostdin", "-v", "error", "-y", *source, *options.split()]
            subprocess.run([*command, video_path], check=True)
            functions = detect_with_insulens, detect_with_full_decoding
            rounds = [
                [
                    measure_milliseconds(partial(function, detector, video_path))
                    for function in functions
                ]
                for _ in range(arguments.rounds)
            ]
            (wall, cpu), (baseline_wall, baseline_cpu) = np.median(rounds, axis=0)
            print(
                f"| {name} | {wall:.1f} ms | {baseline_wall:.1f} ms | {baseline_wall / wall:.1f}× "
                f"| {baseline_cpu / cpu:.1f}× |"
            )


if __name__ == "__main__":
    main()
