import itertools
import subprocess
import sys
import threading

import pytest

from insulens.system.parallel import get_cpu_count, map_parallel, read_cpu_quota


def test_map_parallel_preserves_order_and_bounds_read_ahead():
    source = itertools.count()
    results = map_parallel(lambda number: number * 2, source)
    assert list(itertools.islice(results, 50)) == list(range(0, 100, 2))
    assert next(source) <= 51 + 3 * get_cpu_count()


def test_map_parallel_uses_requested_thread_count():
    assert len(set(map_parallel(lambda _: threading.get_ident(), range(40), thread_count=1))) == 1
    barrier = threading.Barrier(3, timeout=10)
    assert set(map_parallel(lambda _: barrier.wait(), range(3), thread_count=3)) == {0, 1, 2}


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({}, None),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
    ],
)
def test_read_cpu_quota_parses_cgroup_v1_and_v2(tmp_path, files, limit):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert read_cpu_quota(tmp_path) == limit


def test_map_processes_keeps_order_and_does_not_rerun_unguarded_script(tmp_path):
    script_path = tmp_path / "script.py"
    script_path.write_text(
        "import os\n"
        "from insulens.system import parallel\n"
        "parallel.get_cpu_count = lambda: 2\n"
        "print('started')\n"
        "results = parallel.map_processes(lambda x: (x * x, os.getpid()), range(5), 2)\n"
        "print([x for x, _ in results], any(pid == os.getpid() for _, pid in results))\n"
    )
    output = subprocess.check_output([sys.executable, script_path], text=True, timeout=60)
    assert output.splitlines() == ["started", "[0, 1, 4, 9, 16] False"]
