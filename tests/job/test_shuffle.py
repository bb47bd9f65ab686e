import re
import resource
import tempfile

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from streambird.errors import StreambirdError
from streambird.job import fold
from streambird.job.loading import load
from streambird.job.shuffle import Shuffle
from streambird.job.table import START
from tests.cli.support import COUNTS, write_job


@pytest.fixture
def job(tmp_path):
    return load(str(write_job(tmp_path / "job.py", tables=COUNTS.replace("}", ', "u": sb.HyperLogLog("user")}'))))


@pytest.fixture
def spills(tmp_path, monkeypatch):
    (tmp_path / "spills").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "spills"))
    return tmp_path / "spills"


def partial_sums(job, count, keys):
    table, random = job.tables["pages"], np.random.default_rng(1)
    for _ in range(count):
        numbers = {"url": random.integers(keys, size=1000), "user": random.integers(99, size=1000)}
        events = (
            pl.DataFrame(numbers).cast(pl.String).with_columns(ts=1_767_225_600 + random.integers(200_000, size=1000))
        )
        inputs = fold.prepare(job, "clicks", job.sources["clicks"].decoder.objects(events)).inputs["pages"]
        yield fold.fold(table, inputs, fold.Cut.stored(table))


@pytest.mark.parametrize(("budget", "least_parts"), [(10**9, 1), (200_000, 20), (15_000, 50)])
def test_any_budget_gives_the_same_cells_and_leaves_no_files(job, spills, budget, least_parts):
    table, partials = job.tables["pages"], list(partial_sums(job, 4, keys=100))
    with Shuffle(table, job.batch, budget) as shuffle:
        for cells in partials:
            shuffle.add(cells)
        parts = list(shuffle.parts())
    assert len(parts) >= least_parts
    assert_frame_equal(pl.concat(parts), fold.add(table, pl.concat(partials)), check_row_order=False)
    days = pl.concat(part.select("url", pl.col(START) // job.batch.length).unique() for part in parts)
    assert days.is_unique().all()
    assert list(spills.iterdir()) == []


def test_one_key_that_is_over_the_budget_still_ends(job, spills):
    with Shuffle(job.tables["pages"], job.batch, budget=100) as shuffle:
        for cells in partial_sums(job, 3, keys=1):
            shuffle.add(cells)
        total = fold.add(job.tables["pages"], pl.concat(shuffle.parts()), key=[])
    assert job.tables["pages"].values["n"].read(total["n"]).sum() == 3000


def test_what_is_spilled_has_no_name_that_a_killed_run_could_leave(job, spills):
    with Shuffle(job.tables["pages"], budget=1000) as shuffle:
        shuffle.add(next(partial_sums(job, 1, keys=100)))
        assert len(list(shuffle.parts())) > 1
        assert list(spills.iterdir()) == []


def test_a_spill_that_passes_the_limit_on_files_names_the_folder_and_the_limit(job, spills):
    cells, limits = next(partial_sums(job, 1, keys=100)), resource.getrlimit(resource.RLIMIT_FSIZE)
    said = rf"cannot spill .* {re.escape(str(spills))} \(File too large\).*ulimit -f.*TMPDIR"
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(StreambirdError, match=said), Shuffle(job.tables["pages"], budget=1000) as shuffle:
            shuffle.add(cells)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
