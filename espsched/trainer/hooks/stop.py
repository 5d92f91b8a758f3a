"""The hook that ends a run early, between two updates."""

import signal
import threading
import time
from typing import Any

from espsched.trainer.hooks.base import HOOKS, BaseHook, check_count

# A launcher may pass on a Ctrl-C that the terminal has sent to us already.
_SECONDS_OF_ONE_PRESS = 1.0


@HOOKS.register_module
class StopHook(BaseHook):
    """Stops once the run has made `at` updates, or after Ctrl-C or SIGTERM.

    `fit` then returns as usual, so a `CheckpointHook` saves. `signal` holds the number of the
    signal that came, if any. A second Ctrl-C does not wait.
    """

    def __init__(self, at: int | None = None, priority: int = 0) -> None:
        super().__init__(priority)
        self.at = None if at is None else check_count("at", at, least=0)
        self.signal: int | None = None
        self._first_press_ends = 0.0
        self._old_handlers: dict[int, Any] = {}

    def before_train(self, trainer: Any) -> None:
        def handle(number: int, frame: Any) -> None:
            if self.signal is None:
                self.signal = number
                self._first_press_ends = time.monotonic() + _SECONDS_OF_ONE_PRESS
                trainer.stop()
            elif number == signal.SIGINT and time.monotonic() > self._first_press_ends:
                raise KeyboardInterrupt

        self.signal = None
        if threading.current_thread() is threading.main_thread():  # no other gets signals
            for number in (signal.SIGINT, signal.SIGTERM):
                self._old_handlers[number] = signal.signal(number, handle)
        self._stop_if_due(trainer)

    def after_train_iter(
        self, trainer: Any, output: Any = None, label: Any = None, loss: Any = None
    ) -> None:
        self._stop_if_due(trainer)

    def at_exit(self, trainer: Any) -> None:
        while self._old_handlers:
            signal.signal(*self._old_handlers.popitem())

    def _stop_if_due(self, trainer: Any) -> None:
        if self.at is not None and trainer.cur_step >= self.at:
            trainer.stop()
