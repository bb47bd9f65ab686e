"""The commands of the manual's Hadoop page, taken from the page and run on real Hadoop Streaming."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.support import click, streambird, write_job, write_lines
from tests.manual import blocks
from tests.services.hadoop import install_mapred

pytestmark = [pytest.mark.services, pytest.mark.slow]

ROOT = Path(__file__).parents[3]
(PAGE,) = (ROOT / "docs").rglob("hadoop.md")
COMMANDS = [command for block in blocks(PAGE) for command, _ in block.commands]
(PIPELINE,) = (command for command in COMMANDS if command.startswith("streambird hadoop map"))
(MAPRED,) = (command for command in COMMANDS if command.startswith("mapred streaming"))
REDUCERS = 2


@pytest.fixture(autouse=True)
def _node(tmp_path, monkeypatch):
    """Work in an empty folder, with `mapred` and `streambird` on the PATH."""
    (hadoop := tmp_path / "hadoop").mkdir()
    install_mapred(hadoop, REDUCERS)
    monkeypatch.setenv("PATH", f"{hadoop}{os.pathsep}{Path(sys.executable).parent}", prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def logs():
    """The folder that the page's command reads."""
    (folder := local_folder("-input")).mkdir(parents=True)
    return folder


def local_folder(option):
    """Return the folder that follows an option in the page's command, moved from the root to the working folder."""
    return Path(re.search(rf"{option} /(\S+)", MAPRED)[1])


def shell(command):
    return subprocess.run(["bash", "-o", "pipefail", "-c", command], capture_output=True, text=True, timeout=240)


def mapred(map_options="", hadoop_options="", glob=""):
    """Run the page's command, with more options for the mapper and for Hadoop, and a glob after its input folder."""
    command = re.sub(r"-input /(\S+)", rf"-input '\1{glob}'", MAPRED).replace("-output /", "-output ")
    return shell(re.sub(r'-mapper "[^"]*', rf"\g<0> {map_options}", command) + f" {hadoop_options}")


def assert_same_as_run(done, *inputs):
    assert done.returncode == 0, done.stderr
    parts = [part.read_text().splitlines() for part in local_folder("-output").glob("part-*")]
    assert len(parts) == REDUCERS
    expected = streambird("run", "job.py", *inputs, "--by", "1h", "--format", "jsonl").out.splitlines()
    assert expected
    assert sorted(line for part in parts for line in part) == sorted(f"{line}\t" for line in expected)


def page_option(pattern):
    """Return the options that the page's prose shows as code, and that start with this pattern."""
    return re.search(rf"`({pattern}[^`]*)`", PAGE.read_text())[1]


def test_no_command_of_the_page_is_left_out():
    assert sorted(COMMANDS) == sorted([PIPELINE, MAPRED])


def test_the_shell_pipeline_prints_the_rows_of_run():
    shutil.copytree(ROOT / "jobs", "jobs")
    Path("book.txt").write_text("To be, or not\nto be\n")
    done = shell(PIPELINE)
    assert done.returncode == 0, done.stderr
    assert done.stdout == streambird("run", "jobs/word_count.py", "book.txt", "--format", "jsonl").out
    assert '{"word": "be", "count": 2}' in done.stdout


def test_mappers_combiners_and_reducers_give_the_rows_of_run(logs):
    values = '{"n": sb.Count(), "users": sb.HyperLogLog("user")}'
    write_job(Path("job.py"), tables=f'clicks.sum_by_key("pages", key="url", every="1h", values={values})')
    urls = [None, "", "a\tb", "a\nb", "é", *(f"/{n}" for n in range(18))]
    events = [click(f"2026-01-31T0{n % 3}:05:00Z", urls[n % len(urls)], user=f"u{n % 50}") for n in range(1000)]
    write_lines(logs / "a.jsonl", [*events[:600], b"{bad"])
    write_lines(logs / "b.jsonl", events[600:])
    write_lines(logs / "empty.jsonl", [])
    assert_same_as_run(done := mapred(), logs)
    counters = {name: int(count) for name, count in re.findall(r"^\t\t(.+)=(\d+)$", done.stderr, re.MULTILINE)}
    assert (counters["Records read"], counters["Records rejected"]) == (1001, 1)
    assert counters["Combine input records"] == counters["Map output records"] > 0


def test_the_name_of_a_split_s_file_picks_the_source(logs):
    tables = 'job.source("views", Click, time="ts").with_columns(n=100).merge(clicks.with_columns(n=1))'
    write_job(Path("job.py"), tables=tables + '.sum_by_key("site", every="1h", values={"n": sb.Sum("n")})')
    for source, count in {"views": 3, "clicks": 2}.items():
        (logs / source).mkdir()
        write_lines(logs / source / "a.jsonl", [click()] * count)
    done = mapred(page_option("--source views="), glob="/*")
    assert_same_as_run(done, f"views={logs}/views", f"clicks={logs}/clicks")


def test_mappers_read_the_files_on_a_list(logs):
    write_job(Path("job.py"))
    files = [Path(name).absolute() for name in ("a.csv", "b.csv")]
    for file in files:
        file.write_text(f"ts,url,user,ms\n2026-01-31T10:00:00Z,/,u,1\n2026-01-31T11:00:00Z,/{file.stem},u,1\n")
    (logs / "list.txt").write_text("".join(f"{file}\n" for file in files))
    assert_same_as_run(mapred("--listed", page_option("-inputformat")), *files)


def test_a_mapper_with_too_many_rejects_fails_the_job(logs):
    write_job(Path("job.py"))
    write_lines(logs / "a.jsonl", [click(), b"{bad"])
    done = mapred()
    assert done.returncode != 0
    assert "--max-bad allows 1%" in done.stderr
    assert not list(local_folder("-output").glob("part-*"))
