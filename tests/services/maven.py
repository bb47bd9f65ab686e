"""Fetches the jars of the Java services with Maven, in the versions that the files in `poms` pin."""

import hashlib
import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.services.process import program, run_to_end

POMS = Path(__file__).with_name("poms")


def jars(service: str) -> Path:
    """Return the folder of a service's jars in the user's cache, which Maven fills on first use."""
    pom = POMS / f"{service}.xml"
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "streambird"
    target = cache / f"{service}-{hashlib.sha256(pom.read_bytes()).hexdigest()[:12]}"
    if target.exists():
        return target
    cache.mkdir(parents=True, exist_ok=True)
    # The folder is filled aside and then renamed, so that an interrupted download is never taken for a whole one.
    with TemporaryDirectory(dir=cache) as name:
        folder = Path(name)
        shutil.copy(pom, folder / "pom.xml")
        run_to_end([program("mvn"), "-q", "-B", "dependency:copy-dependencies", "-DoutputDirectory=jars"], folder)
        try:
            (folder / "jars").rename(target)
        except OSError:
            if not target.exists():  # Otherwise another run finished first.
                raise
    return target
