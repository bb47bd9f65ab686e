"""`streambird init` writes a starter job from a sample file."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streambird.cli.messages import say
from streambird.errors import UsageError
from streambird.formats import find_files
from streambird.job.starter import starter


def init(
    sample: Annotated[
        str, Argument(metavar="FILE", help="A sample of the input. Of several files, the first is read.")
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The job to write. It must not exist.")] = Path("job.py"),
) -> None:
    if out.suffix != ".py":
        raise UsageError(f"a job is a Python file, so end its name with .py, unlike {out}")
    source = starter(find_files([sample])[0])
    try:
        with out.open("x", encoding="utf-8") as file:
            file.write(source)
    except FileExistsError:
        raise UsageError(f"{out} exists, and is left as it is; name another file with --out") from None
    say(f"wrote {out}; check its types and its table. To try it:")
    say(shlex.join(["streambird", "run", str(out), sample, "--top", "20"]))
