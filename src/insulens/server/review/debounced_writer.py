"""Rewrites the report and the tables in the background, so that a decision does not wait."""

import logging
import threading
from collections.abc import Callable

from insulens.system.errors import InsulensError

logger = logging.getLogger(__name__)
_DELAY_SECONDS = 3.0


class DebouncedWriter:
    """Calls `write_outputs` once no change has been reported for `delay_seconds`."""

    def __init__(
        self, write_outputs: Callable[[], object], delay_seconds: float = _DELAY_SECONDS
    ) -> None:
        self._write_outputs, self._delay_seconds = write_outputs, delay_seconds
        self._write_lock = threading.Lock()
        self._timer: threading.Timer | None = None
        self._is_stale = False

    def schedule_write(self) -> None:
        """Mark the outputs as stale and restart the timer."""
        self._is_stale = True
        self._cancel_timer()
        self._timer = threading.Timer(self._delay_seconds, self._flush_and_log_errors)
        self._timer.daemon = True
        self._timer.start()

    def flush(self) -> None:
        """Write the outputs if they are stale, and return when they are current."""
        with self._write_lock:
            if self._is_stale:
                # Cleared first, so that a change during the write marks the outputs again.
                self._is_stale = False
                try:
                    self._write_outputs()
                except BaseException:
                    self._is_stale = True
                    raise

    def close(self) -> None:
        """Cancel the timer and call `flush`, whose errors propagate."""
        self._cancel_timer()
        self.flush()

    def _flush_and_log_errors(self) -> None:
        try:
            self.flush()
        except (InsulensError, OSError) as error:
            logger.warning("The decisions are stored, but the report is out of date: %s", error)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
