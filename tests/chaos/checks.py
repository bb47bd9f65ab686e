"""What must hold: at any time, at a quiet point, and at the end."""

from collections import Counter
from datetime import UTC, datetime

from streambird.client.coverage import CHANGED
from tests.chaos.events import BUCKET, DAY, HOUR, PAGES, is_backfilled
from tests.chaos.processes import require
from tests.cli.support import streambird

SHORT = "the stream counted more events than the files"
STALE = {"the stream of views lags", "the stream of views has stopped"}
SAMPLE = range(0, PAGES, 25)


def never_too_much(world):
    """The plain count is looked at after each read, and has every event before the topic or a file does."""
    events = world.events
    start = events.now() // DAY * DAY - 2 * DAY
    since = datetime.fromtimestamp(start / 1000, UTC)
    for cell, (count, size) in _cells(world.client.scan("pages", start=since, by="6h")).items():
        made = events.counts[cell], events.sizes[cell]
        require(count <= made[0] and size <= made[1], f"a scan gave {(count, size)} for {cell}, of {made} produced")
    for page, answer in zip(SAMPLE, world.client.get_many("pages", SAMPLE, start=since), strict=True):
        made = sum(events.counts[page, bucket] for bucket in range(start, events.now() + 1, BUCKET))
        require(answer["n"] <= made, f"a get gave {answer['n']} for page {page}, of {made} produced")


def exact(world):
    """With the producer paused: every cell equals the plain count, but in a backfilled day that says it is short.

    Returns the days that say so. With an archive, no day may be marked at all, and with ids none may be short.
    """
    world.catch_up()
    client = world.client
    world.until(lambda: all(one["state"] == "live" for one in client.status()["sources"]), "the source to be live")
    rows = _scan_while_live(world, by="6h")
    status, offsets = world.until(lambda: (client.status(), client.offsets()), "reads")
    events, stored, short = world.events, _cells(rows), set()
    require(world.topic.reached(offsets) == world.topic.ends, f"offsets {offsets} after {world.topic.ends} records")
    bad = events.bad + len(events.too_late)
    require(status["rejects"] == bad, f"{status['rejects']} rejects of {bad} records that are bad or too late")
    for span in rows.coverage:
        if _instant(span["from"]) > events.now():  # A micro-batch of bad records alone is put in the present batch.
            require((span["layer"], span["partial"]) == ("none", None), f"after the last event, the coverage is {span}")
            continue
        for day in range(_instant(span["from"]), _instant(span["to"]), DAY):
            if events.sealed_to and day < events.sealed_to and not span["sealed"]:
                # A shard has lost a swap, and its stream has counted the same events again.
                may_be_swapped = world.archived or is_backfilled(day)
                require(may_be_swapped and CHANGED in (span["partial"] or ""), f"a sealed day has the coverage {span}")
            elif world.archived:
                require(span["partial"] is None, f"with an archive, the coverage has {span}")
            elif not is_backfilled(day):
                require((span["layer"], span["partial"]) == ("stream", None), f"coverage {span}")
            elif events.with_copies:
                require(not span["unmatched"] and SHORT not in (span["partial"] or ""), f"with ids, a day has {span}")
            world.figures["sealed days checked"] += span["sealed"]
            world.figures["offloaded days checked"] += span["offloaded"]
            if SHORT in (span["partial"] or ""):
                short.add(day)
            world.figures[f"days checked: {'short, and saying so' if day in short else 'exact, ' + span['layer']}"] += 1
    for cell in stored.keys() | events.counts.keys():
        got, made = stored.get(cell, (0, 0)), (events.counts[cell], events.sizes[cell])
        excused = cell[1] // DAY * DAY in short and got[0] < made[0]
        require(got == made or excused, f"page and bucket {cell} has count and sum {got}, of {made} produced")
    world.figures["quiet points checked"] += 1
    return short


def unmarked(world):
    """With ids, one backfill of the files so far clears what a lost swap or a killed run has marked, but in a seal."""
    world.backfill_without_a_fault()
    rows = _scan_while_live(world)
    is_open = (span for span in rows.coverage if _instant(span["to"]) > (world.events.sealed_to or 0))
    marked = [span for span in is_open if span["partial"]]
    require(not marked, f"with ids, the coverage has {marked}")
    world.figures["quiet points with no open day marked"] += 1


def users(world, but_for):
    """With the stream caught up: the table of many keys equals the plain count, in its minutes and in both its sums."""
    minutes, hours = world.events.minutes, Counter()
    for minute, count in minutes.items():
        hours[minute - minute % HOUR] += count
    for by, group, made in (("1d", None, world.events.users), ("1h", "none", hours), ("1m", "none", minutes)):
        rows = world.until(lambda by=by, group=group: [world.client.scan("users", by=by, group=group)], "a scan")[0]
        rows = rows.with_columns(rows["start"].dt.epoch("ms"))
        stored = {start if group else (*user, start): count for *user, start, count in rows.iter_rows()}
        differing = {cell for cell, _ in stored.items() ^ made.items()}
        wrong = [cell for cell in differing if (cell if group else cell[1]) // DAY * DAY not in but_for]
        require(not wrong, f"by {by}, the users' counts differ in {sorted(wrong)[:4]}")
        world.figures["rows of users equal to the plain count"] += len(made) - len(differing)


def sketches(world, but_for):
    """With the stream caught up: `query` prints what `run` prints, for each day but those given."""
    options = ["--by", "1d", "--item", 0, "--format", "jsonl"]
    files = [folder for folder in (world.producer.archive, world.producer.rest) if any(folder.iterdir())]
    printed = (
        streambird("run", world.module.__file__, *files, "--table", "sites", *options),
        streambird("query", world.module.__file__, "sites", "--store", world.cluster.url, *options),
    )
    ran, stored = (
        [row for row in result.rows if _instant(datetime.fromisoformat(row["start"])) not in but_for]
        for result in printed
    )
    differing = [row for row in ran + stored if row not in ran or row not in stored]
    require(ran and not differing, f"run and query differ in {differing[:4]}")
    world.figures["rows of sketches equal to run's"] += len(ran)


def mended(world):
    """A backfill with complete files leaves no day short, and none in doubt."""
    world.producer.close_file()
    world.backfill.start()
    require(world.backfill.process.wait() == 0, f"the last backfill failed:\n{world.backfill.said()}")
    with world.producer.paused():
        sketches(world, short := exact(world))
        users(world, short)
    doubts = [span for span in _scan_while_live(world).coverage if span["partial"]]
    require(not doubts, f"after the last backfill, the coverage has {doubts}")


def _scan_while_live(world, **options):
    """After a fault, or on a busy machine, the source may go stale for a moment, even if it has just been live."""

    def scan():
        rows = world.client.scan("pages", **options)
        reasons = {reason for span in rows.coverage for reason in (span["partial"] or "").split("; ")}
        return not reasons & STALE and [rows]

    return world.until(scan, "a scan while the source is live")[0]


def _cells(rows):
    return {(page, _instant(start)): (count, size) for page, start, count, size in rows.iter_rows()}


def _instant(time):
    return int(time.timestamp()) * 1000
