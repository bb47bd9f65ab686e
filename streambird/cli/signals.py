"""Lets a signal stop a long-running command in good order."""

import asyncio
import signal


def stop_on_signal() -> asyncio.Event:
    """Return an event that SIGTERM or Ctrl-C sets. A second signal ends the process at once, which is as safe."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()

    def stop_once(number: int) -> None:
        stop.set()
        loop.remove_signal_handler(number)

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop_once, number)
    return stop
