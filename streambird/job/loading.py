"""Finds the job that a command names: `path/to/job.py` or `module`, with `:name` if it holds several."""

import importlib
import sys
import traceback
from pathlib import Path
from types import ModuleType

from streambird.errors import JobError, StreambirdError
from streambird.job.identity import hash_text
from streambird.job.job import Job
from streambird.job.table import unknown


def load(address: str) -> Job:
    place, _, name = (address, "", "") if address.endswith(".py") or ":" not in address else address.rpartition(":")
    module = _import(place)
    jobs = {label: job for label, job in vars(module).items() if isinstance(job, Job)}
    by_name = {job.name: job for job in jobs.values()}
    if not jobs:
        raise JobError(f"{place} defines no job: it needs a line such as job = sb.Job('name')")
    if not name and len(set(jobs.values())) > 1:
        raise JobError(
            f"{place} has several jobs: choose one, as in {place}:{next(iter(by_name))} ({', '.join(by_name)})"
        )
    job = jobs.get(name) or by_name.get(name) if name else next(iter(jobs.values()))
    if job is None:
        raise unknown(f"job in {place}", name, by_name)
    job.check()
    job.address = address
    return job


def _import(place: str) -> ModuleType:
    path = Path(place).resolve()
    is_file = place.endswith(".py") or "/" in place
    if is_file and not path.is_file():
        raise JobError(f"there is no job file {place}")
    if (folder := str(path.parent if is_file else Path.cwd())) not in sys.path:
        sys.path.append(folder)  # Last, so that a job named like a library does not hide it.
    try:
        return _import_file(path) if is_file else importlib.import_module(place)
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        line = f"{frames[-1].filename}:{frames[-1].lineno}" if frames else place
        cause = error if isinstance(error, StreambirdError) else f"{type(error).__name__}: {error}"
        raise JobError(f"{line}: {cause}") from error


def _import_file(path: Path) -> ModuleType:
    name = f"streambird_job_{hash_text(str(path))}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))  # No stale .pyc, and none left.
    return module
