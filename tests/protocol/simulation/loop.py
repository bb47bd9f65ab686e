"""An event loop in which nothing happens behind the scheduler's back."""

import asyncio
from concurrent.futures import Executor, Future


class Inline(Executor):
    """Does the work at once, where a thread would finish at a time of its own choosing."""

    def __init__(self, *_):
        pass

    def submit(self, function, *args):
        future = Future()
        try:
            future.set_result(function(*args))
        except Exception as error:
            future.set_exception(error)
        return future


class Loop(asyncio.SelectorEventLoop):
    scheduled = 0

    def call_soon(self, *args, **options):
        self.scheduled += 1
        return super().call_soon(*args, **options)

    def call_soon_threadsafe(self, *args, **options):
        """There are no other threads."""
        return self.call_soon(*args, **options)

    def run_in_executor(self, executor, function, *args):
        return asyncio.wrap_future(Inline().submit(function, *args))

    async def settle(self):
        """Return once every other task is waiting."""
        while True:
            before = self.scheduled
            await asyncio.sleep(0)
            if self.scheduled == before + 1:
                return
