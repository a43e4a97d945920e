import os

import pytest

# Each pytest-xdist worker has one core. With two OpenMP threads per worker, the spinning threads
# make the training tests ten times slower.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


def pytest_collection_modifyitems(items):
    """Start the slowest files first, so that both workers finish at about the same time."""
    slow_prefixes = ("tests/test_end_to_end.py", "tests/training", "tests/released")
    items.sort(key=lambda item: not item.nodeid.startswith(slow_prefixes))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Escape undecodable file names in captured output, which pytest-xdist cannot transfer."""
    report = yield
    report.sections = [
        (title, text.encode(errors="backslashreplace").decode()) for title, text in report.sections
    ]
    return report
