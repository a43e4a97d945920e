"""The throughput of `serve` with 32 clients, relative to `detect` on the same photos and CPUs.

    python benchmarks/serve_load.py PHOTOS [--count 400] [--model PATH] [--mode MODE]

Startup time is excluded. The clients share the server's CPUs. A request counts as failed unless
its response equals the record that `detect` printed.
"""

import argparse
import http.client
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, cycle, islice
from pathlib import Path

from server_process import INSULENS_COMMAND, run_server_process

from insulens.media.discovery import find_inputs
from insulens.system.parallel import get_cpu_count

TARGET_RATIO = 0.9
type Measurement = tuple[float, dict[str, object]]
"""Photos per second, and the record of each photo by name."""


def compute_throughput(completion_times: list[float]) -> float:
    """Return photos per second, from the time at which each CPU has completed one photo."""
    times = sorted(completion_times)[get_cpu_count() - 1 :]
    return (len(times) - 1) / (times[-1] - times[0])


def measure_detect(directory: Path, options: list[str]) -> Measurement:
    command = [*INSULENS_COMMAND, "detect", directory, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        lines = [(time.perf_counter(), json.loads(line)) for line in process.stdout or ()]
    if process.returncode:
        sys.exit("detect failed")
    times, records = zip(*lines, strict=True)
    return compute_throughput(list(times)), {record["path"]: record for record in records}


def measure_serve(directory: Path, options: list[str], client_count: int) -> Measurement:
    pending_photos = iter(sorted(directory.iterdir()))

    def run_client(address: str) -> list[tuple[float, str, object]]:
        connection, responses = http.client.HTTPConnection(address, timeout=600), []
        for photo in pending_photos:
            try:
                headers = {"Content-Length": str(photo.stat().st_size)}
                connection.request("POST", f"/detect?name={photo.name}", headers=headers)
                with photo.open("rb") as file:
                    connection.sock.sendfile(file)  # Minimizes the client's CPU time.
                record = json.load(connection.getresponse())
            except (OSError, ValueError, http.client.HTTPException):
                connection.close()
            else:
                responses.append((time.perf_counter(), photo.name, record))
        return responses

    with run_server_process("serve", *options) as server, ThreadPoolExecutor(client_count) as pool:
        responses = list(chain.from_iterable(pool.map(run_client, [server.address] * client_count)))
    times, names, records = zip(*responses, strict=True)
    return compute_throughput(list(times)), dict(zip(names, records, strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a directory; its photos are repeated")
    parser.add_argument("--count", type=int, default=400)
    parser.add_argument("--clients", type=int, default=32)
    arguments, options = parser.parse_known_args()
    photos = [file.path for file in find_inputs([arguments.photos]) if not file.is_video]
    with tempfile.TemporaryDirectory() as directory:
        for index, photo in enumerate(islice(cycle(photos), arguments.count)):
            Path(directory, f"{index:06}{photo.suffix}").symlink_to(photo)
        detect_rate, expected = measure_detect(Path(directory), options)
        serve_rate, actual = measure_serve(Path(directory), options, arguments.clients)
    failure_count = sum(actual.get(name) != record for name, record in expected.items())
    print(f"{arguments.count} photos, {get_cpu_count()} CPUs")
    print(f"detect: {detect_rate:.2f} photos/s")
    print(f"serve, {arguments.clients} clients: {serve_rate:.2f} photos/s, {failure_count} failed")
    print(f"ratio: {serve_rate / detect_rate:.2f} (target {TARGET_RATIO})")
    sys.exit(bool(failure_count) or serve_rate < TARGET_RATIO * detect_rate)


if __name__ == "__main__":
    main()
