import polars as pl

import streambird as sb
from streambird.job import fold


def test_cells_do_not_keep_the_bytes_of_their_events_alive():
    job = sb.Job("lines")
    table = job.source("text", sb.Line).sum_by_key("lines", key="line", values={"n": sb.Count()})
    events = pl.DataFrame({"line": [f"a key that is too long to be inlined {n % 3}" for n in range(10_000)]})
    inputs = fold.prepare(job, "text", job.sources["text"].decoder.objects(events)).inputs["lines"]
    keys = fold.fold(table, inputs, fold.Cut.stored(table))["line"]
    assert len(keys) == 3
    assert keys.to_arrow(compat_level=pl.CompatLevel.newest()).get_total_buffer_size() < 1000
