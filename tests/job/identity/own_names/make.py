"""How `store.sql` was made: `python make.py`, with streambird 0.3.0 on the path."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

HERE = Path(__file__).absolute().parent
CLICKS = [{"ts": "2024-03-01T09:00Z", "url": url, "ms": ms} for url, ms in [("/", 30), ("/a", 90), ("/b/c", 150)]]

if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        Path(folder, "clicks.jsonl").write_text("".join(json.dumps(click) + "\n" for click in CLICKS))
        command = ["backfill", HERE / "job.py", "clicks.jsonl", "--store", "sqlite:///store.db", "--shards", "1"]
        subprocess.run([sys.executable, "-m", "streambird", *command], cwd=folder, check=True)
        with closing(sqlite3.connect(Path(folder, "store.db"))) as database:
            (HERE / "store.sql").write_text("\n".join(database.iterdump()) + "\n")
