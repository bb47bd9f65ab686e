"""A batch that a backfill does not publish is marked if it lacks one of the files' ids, and not for mere copies."""

from contextlib import nullcontext

import pytest

from streambird.batch.backfill.backfill import backfill
from streambird.batch.backfill.plan import Plan, Policy
from streambird.batch.engines.mapreduce import File, Settings
from streambird.protocol import seals
from streambird.protocol.publishing.shortfalls import Shortfall
from tests.protocol.clicks import instant
from tests.protocol.feeding import write_lines
from tests.protocol.test_ids import LACKS, Meter, call, make_job


@pytest.fixture
async def meter(open_site, job_name):
    return Meter(await open_site(make_job(job_name)))


async def test_copies_in_a_late_file_are_no_events_that_the_store_lacks(meter):
    """The day's first file has been pruned, so the late one can never be published."""
    await meter.stream(*(early := [call(1, "a"), call(2, "b")]))
    await meter.backfill(*early)
    late = [call(3, "a"), call(1.5, "c")]
    await meter.stream(*late)
    assert await meter.backfill(*late) == ["kept"]
    assert await meter.days(1) == [{"ann": 3}]

    late += [call(1, "a"), call(1.7, "d")]
    assert await meter.backfill(*late) == ["held back"]
    assert await meter.days(1) == [LACKS]


async def test_copies_do_not_mark_a_batch_outside_the_range_but_a_lacking_event_does(meter):
    await meter.stream(*(events := [call(1, "a"), call(2, "b")]))
    await meter.backfill(*events)
    await meter.stream(*(more := [call(1, "a"), call(2, "b"), call(25, "c")]))
    assert await meter.backfill(*events, *more, start=instant(24)) == ["published"]
    assert await meter.days() == [{"ann": 2}, {"ann": 1}]

    await meter.backfill(*events, *more, late := call(1.5, "d"), start=instant(24))
    assert await meter.days(1) == [LACKS]
    await meter.stream(call(1, "a"))
    assert await meter.days(1) == [LACKS]
    await meter.stream(late)
    await meter.backfill(*events, *more, late, start=instant(24))
    assert await meter.days(1) == [{"ann": 3}]


unpublished = pytest.mark.parametrize("start", [None, instant(24)], ids=["held back", "outside the range"])


async def give(meter, *paths, **policy):
    """Backfill from files that stay where they are, and return how many were read."""
    settings = Settings()
    await backfill(meter.shards, [File("calls", path) for path in paths], settings, Policy(**policy))
    return settings.tally.files


@unpublished
async def test_neither_copies_nor_other_events_make_up_for_a_lacking_id(meter, start):
    await meter.stream(*(events := [call(1, "a"), call(9, "b")]), call(4, "only in the stream"))
    path = write_lines(meter.site.folder / "day.jsonl", [*events * 3, late := call(3, "d")])
    await give(meter, path, start=start)
    await meter.stream(*events * 3, call(5, "another"))
    assert await meter.days(1) == [LACKS]
    await give(meter, path, start=start)
    assert await meter.days(1) == [LACKS]

    await meter.stream(late)
    await give(meter, path, start=start)
    assert await meter.days(1) == [{"ann": 5}]
    assert await give(meter, path, start=instant(24)) == 0
    assert await meter.days(1) == [{"ann": 5}]


@unpublished
async def test_a_lacking_id_marks_a_batch_that_has_more_events_than_its_files(meter, start):
    await meter.stream(call(1, "a"), call(9, "b"))
    await meter.backfill(call(3, "d"), start=start)
    assert await meter.days(1) == [LACKS]


async def test_an_empty_batch_outside_the_range_stays_marked_and_is_not_read_again(meter):
    path = write_lines(meter.site.folder / "day.jsonl", [call(3, "d")])
    assert [await give(meter, path, start=instant(24)) for _ in range(2)] == [1, 0]
    await meter.stream(call(1, "a"), call(9, "b"))
    assert await meter.days(1) == [LACKS]


@unpublished
async def test_the_ids_of_a_file_that_is_gone_are_still_lacking(meter, start):
    events, gone, late = [call(1, "a"), call(9, "b")], [call(2, "c")], [call(3, "d")]
    first, second, third = (
        write_lines(meter.site.folder / f"{number}.jsonl", some) for number, some in enumerate([events, gone, late])
    )
    await meter.stream(*events, *late, call(5, "only in the stream"))
    await give(meter, first, second, start=start)
    second.unlink()
    for _ in range(2):
        await give(meter, first, third, start=start)
        assert await meter.days(1) == [LACKS]
    await give(meter, first, third, keep_stored=True, accept_files=True)
    assert await meter.days(1) == [{"ann": 4}]


@unpublished
@pytest.mark.parametrize("killed", [False, True])
async def test_only_a_backfill_that_has_the_file_of_a_lacking_id_clears_its_mark(meter, monkeypatch, start, killed):
    async def die(_):
        raise SystemError

    events, late = [call(1, "a"), call(9, "b")], [call(2, "c")]
    first, second = (write_lines(meter.site.folder / f"{n}.jsonl", some) for n, some in enumerate([events, late]))
    await meter.stream(*events, call(5, "only in the stream"))
    with monkeypatch.context() as patched, pytest.raises(SystemError) if killed else nullcontext():
        patched.setattr(Plan, "save", die if killed else Plan.save)
        await give(meter, first, second, start=start)
    await give(meter, first, start=start)
    assert await meter.days(1) == [LACKS]
    await meter.stream(*late)
    await give(meter, first, second, start=start)
    assert await meter.days(1) == [{"ann": 4}]


async def test_a_lacking_id_marks_the_neighbour_of_a_range_that_may_shrink(meter):
    await meter.stream(call(1, "a"), call(9, "b"))
    await meter.backfill(call(3, "c"), call(25, "d"), start=instant(24), allow_shrink=True)
    assert await meter.days() == [LACKS, {"ann": 1}]


async def test_an_id_that_comes_in_a_file_while_its_batch_is_sealed_marks_it_once_it_is_open(meter):
    await meter.stream(call(1, "a"), call(9, "b"))
    await meter.seal(24)
    await meter.backfill(call(3, "c"))
    assert await meter.days(1) == [{"ann": 2}]
    await seals.withdraw(meter.shards, instant(0))
    assert await meter.days(1) == [LACKS]


def test_lacking_ids_concern_only_their_own_source():
    shortfall = Shortfall(lacks_ids={"calls": [3, 0]})
    assert [shortfall.concerning([source]).exceeds({}) for source in ("calls", "others")] == [True, False]


@pytest.mark.parametrize(
    ("was", "now", "replaced", "days"), [(23, 26, 0, [{"ann": 1}, LACKS]), (26, 23, 24, [LACKS, {"ann": 1}])]
)
async def test_an_event_that_is_corrected_out_of_the_range_marks_its_new_batch(meter, was, now, replaced, days):
    await meter.backfill(*(others := [call(1, "a"), call(25, "b")]), call(was, "x"))
    span = {"start": instant(replaced), "end": instant(replaced + 24)}
    assert await meter.backfill(*others, call(now, "x"), **span, allow_shrink=True) == ["published"]
    assert await meter.days() == days


async def test_a_copy_of_an_event_in_the_range_does_not_mark_the_batch_after_it(meter):
    await meter.stream(*(events := [call(1, "a"), call(25, "b")]))
    assert await meter.backfill(*events, call(23, "x"), call(26, "x"), end=instant(24)) == ["published"]
    assert await meter.days() == [{"ann": 2}, {"ann": 1}]


async def test_a_backfill_that_is_held_back_again_clears_the_mark_of_files_that_were_ahead(meter):
    await meter.stream(*(early := [call(1, "a"), call(4, "b")]))
    await meter.backfill(*early)
    await meter.stream(call(2, "only in the stream"))
    late = [call(1, "a"), call(1, "a"), call(1, "a"), call(3, "c"), call(3, "d")]
    assert await meter.backfill(*early, *late) == ["held back"]
    assert await meter.days(1) == [LACKS]
    await meter.stream(*late)
    assert await meter.backfill(*early, *late) == ["held back"]
    assert await meter.days(1) == [{"ann": 5}]


async def test_a_late_file_that_is_given_alone_is_not_forgotten_by_the_usual_backfill(meter):
    usual = write_lines(meter.site.folder / "usual.jsonl", [call(1, "a"), call(9, "b")])
    await give(meter, usual)
    await meter.stream(call(5, "only in the stream"))
    await give(meter, write_lines(meter.site.folder / "late.jsonl", [call(2, "c")]))
    await give(meter, usual)
    assert await meter.days(1) == [LACKS]
