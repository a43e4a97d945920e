"""Process-wide settings, which the CLI applies and the library leaves to its host program."""

import io
import logging
import os
import sys
import warnings


class _StderrHandler(logging.Handler):
    """Writes to the current `sys.stderr`, which a progress bar replaces while it is displayed."""

    def emit(self, record: logging.LogRecord) -> None:
        sys.stderr.write(f"{self.format(record)}\n")


_LOG_HANDLER = _StderrHandler()


def configure_process() -> None:
    """Configure stdout and logging, and suppress the decoders' diagnostics.

    The call is idempotent. It must precede the import of `numpy` and `cv2`, which read the
    environment once.
    """
    # On Windows, redirected output uses the ANSI code page, which lacks most characters.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    logger = logging.getLogger("insulens")
    logger.addHandler(_LOG_HANDLER)
    logger.setLevel(logging.INFO)
    # These diagnostics name no file, and `insulens.media` reports the underlying errors.
    warnings.filterwarnings("ignore", module=r"PIL\.(Image|JpegImagePlugin|TiffImagePlugin)$")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "ERROR")
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    # Each core already has a worker, with which NumPy's spinning threads would contend.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
