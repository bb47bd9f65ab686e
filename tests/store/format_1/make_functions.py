"""How `functions.sql` was made: `python make_functions.py`, with streambird 0.3.0 on the path."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

HERE = Path(__file__).parent
CURRENT = (HERE / "functions.py").read_text()
RETIRED = CURRENT.replace("LIMIT = 100", "LIMIT = 50")
CONNECTION = 'import sqlite3\nDATABASE = sqlite3.connect(":memory:")'
WITH_DATABASE = CURRENT.replace('"functions"', '"database"').replace("DATABASE = None", CONNECTION)


def write_day(folder, day):
    clicks = [("/", 30), ("/api/a", 90), ("/api/b/c", 150)]
    path = folder / f"{day}.jsonl"
    path.write_text(
        "".join(json.dumps({"ts": f"2024-03-0{day}T09:00Z", "url": u, "ms": ms}) + "\n" for u, ms in clicks)
    )
    return path


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        folder = Path(name)
        for text, days in ((RETIRED, [1]), (CURRENT, [1, 2]), (WITH_DATABASE, [1, 2])):
            (folder / "job.py").write_text(text)
            files = [write_day(folder, day).name for day in days]
            command = ["backfill", "job.py", *files, "--store", "sqlite:///store.db", "--shards", "2"]
            subprocess.run([sys.executable, "-m", "streambird", *command], cwd=folder, check=True)
        with closing(sqlite3.connect(folder / "store.db")) as database:
            (HERE / "functions.sql").write_text("\n".join(database.iterdump()) + "\n")
