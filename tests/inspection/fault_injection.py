"""Runs of `inspect` in a child process, with injected faults."""

import multiprocessing
import os
import resource
import signal
import sys
from itertools import count

from insulens.inspection.pipeline import inspect
from insulens.inspection.processing import scheduler
from insulens.inspection.processing.file_index import FileIndex
from insulens.system.errors import InsulensError
from tests.inspection.fakes import build_detector


def start_process(function, *arguments):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tests.inspection.fault_injection", "pytest"])
    process = context.Process(target=function, args=arguments)
    process.start()
    return process


def run_process(function, *arguments):
    """Call `function` in a child process and return its exit code."""
    process = start_process(function, *arguments)
    process.join()
    return process.exitcode


def run_inspection(photo_directory, output_directory, register_path):
    inspect(photo_directory, output_directory, towers=register_path, model=build_detector())


def run_until_killed(photo_directory, output_directory, register_path, operation_index):
    """Send SIGKILL before the file or database operation number `operation_index`."""
    operation_counter = count()

    def handle_audit_event(event, arguments):
        if (
            event in ("open", "os.rename", "os.remove")
            and str(output_directory) in str(arguments[0])
            and next(operation_counter) == operation_index
        ):
            os.kill(os.getpid(), signal.SIGKILL)

    def store_result_as_operation(*arguments):
        handle_audit_event("open", [output_directory])
        store_result(*arguments)

    store_result, FileIndex.store_result = FileIndex.store_result, store_result_as_operation
    scheduler._COMMIT_INTERVAL_SECONDS = 0
    sys.addaudithook(handle_audit_event)
    run_inspection(photo_directory, output_directory, register_path)


def run_with_size_limit(photo_directory, output_directory, register_path, max_file_size):
    """Limit each file to `max_file_size` bytes. Exit with 2 if the error mentions disk space."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_size, max_file_size))
    try:
        run_inspection(photo_directory, output_directory, register_path)
    except InsulensError as error:
        sys.exit(2 if "free some disk space" in str(error) else 3)
