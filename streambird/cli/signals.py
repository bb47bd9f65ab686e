"""How a command that runs for months is told to stop."""

import asyncio
import signal


def stop_on_signal() -> asyncio.Event:
    """An event that SIGTERM or Ctrl-C sets. A second signal ends the process at once, which is as safe."""
    stop, loop = asyncio.Event(), asyncio.get_running_loop()

    def stop_once(number: int) -> None:
        stop.set()
        loop.remove_signal_handler(number)

    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop_once, number)
    return stop
