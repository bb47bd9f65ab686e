"""The one rule for files that are pruned, lost or changed.

A backfill replaces a batch only if its files still hold every event that earlier backfills found in them. If they do
not, the batch stays as it is, and answers mark it if the files have brought events that it lacks.

For example, Monday was published from `a.log` and `b.log`, and now the inputs are `a.log.gz` and `c.log`. The events of
`a.log` turn up in `a.log.gz`, so that file has only moved. Those of `b.log` turn up nowhere, so Monday is not replaced,
and it is marked because it lacks the events of `c.log`.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from streambird.batch.contents import ANY, SAMPLES, Contents, Findings
from streambird.protocol import layout
from streambird.protocol.publishing.shortfalls import Shortfall
from streambird.protocol.seam import Ledger, Ledgers, plus


class Name(NamedTuple):
    """One state of one file."""

    source: str
    path: str
    stamp: str | None
    """It changes whenever the file does. It is None if that state cannot be known again, as for a pipe."""


class Entry(NamedTuple):
    """What a file held of a batch when it was last read."""

    name: Name
    contents: Contents
    moved: bool = False
    """Whether its events have turned up in other files, which stand for it from then on."""


class Verdict(NamedTuple):
    """How a batch's files compare with what earlier backfills found."""

    present: Sequence[Entry]
    lost: Sequence[Entry] = ()
    moved: Sequence[Entry] = ()
    """The files that are not given, and whose events are in others."""

    repeated: Entry | None = None
    """A file that is given beside a new one which holds its events too."""

    doubled: bool = False
    """Whether the events of a lost file are also in one that was published beside it."""

    @property
    def shortfall(self) -> Shortfall:
        counted = (entry for entry in (*self.present, *self.lost) if not entry.moved)
        return Shortfall.of(plus(*({entry.name.source: entry.contents.ledger} for entry in counted)), self.doubled)

    def accepted(self) -> "Verdict":
        """The verdict once the operator has said that the files which are left add nothing to those that were lost."""
        return self._replace(present=[entry._replace(moved=True) for entry in self.present]) if self.lost else self

    @property
    def objection(self) -> str | None:
        """Why these files cannot replace the batch."""
        if self.repeated:
            return f"the events of {self.repeated.name.path} are in another file too, and would be counted twice"
        if not self.lost:
            return None
        files = (self.lost[0].name.path or "earlier files") + (
            f" and {len(self.lost) - 1:,} more" * bool(self.lost[1:])
        )
        if self.doubled:
            return f"the events of {files} were in another file too, so they may have been counted twice"
        events = sum(entry.contents.ledger.events for entry in self.lost)
        return f"the files no longer hold all of the {events:,} events that were in {files}"


def judge(batch: int, before: Sequence[Entry], now: Mapping[Name, Findings | None]) -> Verdict | None:
    """Compare a batch's entries with its files, each of which has findings if it was read.

    Returns None if a file is new to the batch and was not read, so that nothing can be said.
    """
    same = {entry.name: entry for entry in before if entry.name in now and entry.name.stamp}
    read = {name: findings for name, findings in now.items() if findings is not None}
    if any(name not in same and name not in read for name in now):
        return None
    present = [Entry(name, read[name].batches[batch].thinned()) if name in read else same[name] for name in now]
    returned = {name for name, entry in same.items() if entry.moved}
    fresh = {name: findings for name, findings in read.items() if name not in same or name in returned}
    gone = [entry for entry in before if entry.name not in same]
    lost = _lost([entry for entry in gone if not entry.moved], present, fresh)
    lost += _twins([entry for entry in gone if entry not in lost], present)
    if returned and all(entry.moved for entry in gone):
        return Verdict(present, repeated=same[min(returned)])
    # A few samples could be in another file by chance.
    telling = (entry for entry in same.values() if len(set(entry.contents.samples)) == SAMPLES and not entry.moved)
    return Verdict(
        [entry._replace(moved=bool(lost) and entry.name in returned) for entry in present],
        lost,
        [entry._replace(moved=True) for entry in gone if entry not in lost],
        next((entry for entry in telling if _is_within(batch, entry, fresh)), None),
        any(_is_within(batch, entry, read) for entry in lost),
    )


def _lost(gone: Sequence[Entry], present: Sequence[Entry], fresh: Mapping[Name, Findings]) -> list[Entry]:
    """Of the files that are gone or have changed, those whose samples are not all in the new and changed ones."""
    found = {(name.source, sample) for name, findings in fresh.items() for sample in findings.found}
    lost = [entry for entry in gone if any((entry.name.source, one) not in found for one in entry.contents.samples)]
    # A file that is in its place and has the same event times has been corrected.
    places = {(entry.name.source, entry.name.path, entry.contents.ledger) for entry in present}
    return [] if all((*entry.name[:2], entry.contents.ledger) in places for entry in lost) else lost


def _twins(gone: Sequence[Entry], present: Sequence[Entry]) -> list[Entry]:
    """Entries with no samples were made when copies still counted. Of equal ones, those that no file is left for."""
    left = Counter((entry.name.source, entry.contents.ledger) for entry in present)
    twins = []
    for entry in gone:
        if entry.contents.samples[0][1:] == (ANY, ANY) and (key := (entry.name.source, entry.contents.ledger)) in left:
            left[key] -= 1
            twins += [entry] * (left[key] < 0)
    return twins


def _is_within(batch: int, entry: Entry, files: Mapping[Name, Findings]) -> bool:
    """Whether one of the files holds all of the entry's events."""
    ledger, samples = entry.contents
    others = [findings for name, findings in files.items() if name.source == entry.name.source]
    if samples[0][1:] == (ANY, ANY):  # Times alone say too little.
        return any(other.batches[batch].ledger == ledger for other in others)
    return any(ledger.events <= o.batches[batch].ledger.events and o.found.issuperset(samples) for o in others)


def of_swap(files: Ledgers) -> list[Entry]:
    """What is still known of a batch whose entries went with its last file: what it was published from, in all."""
    return [Entry(Name(source, "", None), _by_edges(ledger)) for source, ledger in files.items()]


def dump(entries: Iterable[Entry], fields: Mapping[str, str]) -> bytes:
    """`fields` has a digest of each source's declared fields, on which the digests of the samples depend."""
    files = [entry.name._asdict() | entry.contents._asdict() | {"moved": entry.moved} for entry in entries]
    return layout.dump({"fields": fields, "entries": files})


def load(record: Mapping[str, Any], fields: Mapping[str, str]) -> list[Entry]:
    """The entries of the sources that the job still has."""
    entries = []
    for file in record["entries"]:
        if (source := file["source"]) in fields:
            ledger, samples = Ledger(*file["ledger"]), tuple(map(tuple, file["samples"]))
            contents = Contents(ledger, samples) if samples else _by_edges(ledger)
            contents = contents if record["fields"].get(source) == fields[source] else contents.without_fields()
            entries.append(Entry(layout.build(Name, file), contents, file.get("moved", False)))
    return entries


def _by_edges(ledger: Ledger) -> Contents:
    return Contents(ledger, tuple((time, ANY, ANY) for time in (ledger.first, ledger.last) if time is not None))
