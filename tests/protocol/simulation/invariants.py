"""What must hold across every single write to a shard."""

from streambird.protocol import layout
from streambird.protocol.layout import CellMap
from streambird.protocol.seam import Seam
from streambird.protocol.shards import Snapshot


class Broken(AssertionError):
    """A promise was not kept."""


def require(condition, promise):
    if not condition:
        raise Broken(promise)


def check_write(before, after, writer):
    maps = {name: {} for name in (layout.JOB, layout.SEAMS, layout.LEDGERS)}
    old, new = Snapshot(maps | before), Snapshot(maps | after)
    if old.definition:
        require(new.definition.rank >= old.definition.rank, "an older definition never replaces a newer")
    if any(old[name] != new[name] for name in (layout.SEAMS, layout.LEDGERS)):
        require(old.definition and old.definition.runs(writer), "a fenced job counts nothing")
        for batch in map(int, old[layout.LEDGERS]):
            _check_seam(Seam.load(old, batch), Seam.load(new, batch))
    horizons = old.horizons
    require(all(new.horizons[name] >= at for name, at in horizons.items()), "a horizon only moves forward")
    created = [name for name in after.keys() - before.keys() if name.startswith("cells:")]
    require(not any(CellMap.parse(name).expired(horizons) for name in created), "an expired bucket stays dead")


def _check_seam(old, new):
    require(new.events >= old.events, "a batch's event count never falls")
    if old.backfilled and old.backfilled == new.backfilled and not old.awaited("events"):
        require(not new.unmatched, "once the layers match, late events are added at once")


def check_swap(change, staged, after):
    """`staged` has the keys that were sent for each staged map."""
    for name, new_name in change.rename.items():
        require(after[new_name].keys() == staged[name], "a swap publishes all that was staged")
