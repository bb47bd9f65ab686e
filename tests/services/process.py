"""What every server needs: its program, free ports, and a wait until it answers."""

import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

HOST = "127.0.0.1"


def program(name: str) -> str:
    """Find a program beside the interpreter, where `install.sh` may have linked it, or on the PATH."""
    found = shutil.which(name, path=Path(sys.executable).parent) or shutil.which(name)
    if found is None:
        raise RuntimeError(f"{name} is not installed; `make test` installs it")
    return found


def free_ports(count: int) -> list[int]:
    """Different loopback ports that are free right now."""
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def wait_until(condition: Callable[[], object], what: str, seconds: float = 120) -> None:
    """Poll until `condition()` is true."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {seconds} s for {what}")
        time.sleep(0.02)


def run_to_end(command: list[str], folder: Path) -> None:
    """Run a command in `folder`, and raise an error with its output if it fails."""
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=900)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stdout}{done.stderr}")


def launch(command: list[str], folder: Path, ready: str) -> subprocess.Popen[bytes]:
    """Start a server in `folder`, and return once it has printed `ready`."""
    log = folder / "server.log"
    with log.open("wb") as output:
        process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        wait_until(lambda: ready in log.read_text(errors="replace") or process.poll() is not None, repr(ready))
        if process.poll() is not None:
            raise RuntimeError(f"{command[0]} did not start:\n{log.read_text(errors='replace')[-4000:]}")
    except BaseException:
        kill(process)
        raise
    return process


def kill(process: subprocess.Popen[bytes]) -> None:
    """End a server at once; harmless if it has ended already."""
    process.kill()
    process.wait()
