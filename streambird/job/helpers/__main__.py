"""This is the program of a helper process. Its argument is the descriptor of the socket to its parent."""

import decimal
import gc
import logging
import os
import queue
import signal
import socket
import sys
import threading
import traceback
from contextlib import suppress
from logging.handlers import QueueHandler


def main() -> None:
    gc.disable()  # Imports leave little to collect.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    from streambird import pools
    from streambird.errors import StreambirdError
    from streambird.job import loading
    from streambird.job.helpers import channel, process

    for number in process.SIGNALS:  # A terminal or systemd sends them to every process, and the parent still has work.
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, process.SIGNALS)
    parent, records = socket.socket(fileno=int(sys.argv[1])), queue.SimpleQueue[logging.LogRecord]()

    def reply(result: object, *shared: object) -> None:
        sys.stdout.flush()
        channel.send(parent, (result, [records.get() for _ in range(records.qsize())]), shared)

    logging.root.addHandler(logging.NullHandler())  # The parent has already logged what loading the job logs.
    try:
        address, registry, decimal_context, levels, fingerprint, _ = channel.receive(parent)
        job = loaded = loading.load(address).using(registry)
        decimal.setcontext(decimal_context)
        parent.settimeout(None)
        _redirect_logs(QueueHandler(records), levels)
        reply((fingerprint(job), process.INSTALLED))
        pools.tune_process()
        gc.enable()
        while True:
            function, lookups, arguments = channel.receive(parent)
            job = job if lookups is None else loaded.bind(lookups)
            try:
                reply(function(job, *arguments), job, *arguments)
            except (StreambirdError, OSError) as error:
                reply(error)
            del lookups, arguments
    except Exception as error:
        failure = error if isinstance(error, StreambirdError) else RuntimeError(f"{type(error).__name__}: {error}")
        failure.add_note(f"In a helper process:\n{traceback.format_exc()}")
        with suppress(OSError):
            channel.send(parent, (failure, []))


def _end_with_parent() -> None:
    while os.read(0, 1):
        pass
    os._exit(0)


def _redirect_logs(handler: logging.Handler, levels: dict[str, int]) -> None:
    """Give every record to this handler alone. The parent passes them on to its own handlers."""
    for name, level in levels.items():
        logger = logging.getLogger(name)
        logger.setLevel(level)
        logger.handlers, logger.propagate = [], True
    logging.root.addHandler(handler)


if __name__ == "__main__":
    main()
    os._exit(1)  # What the job's modules would do at exit is the parent's to do.
