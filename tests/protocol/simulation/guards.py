"""Takes one guard out of the product's writes, to show that the simulation would notice."""

from dataclasses import dataclass, replace

from streambird.protocol import layout


def step_of(change):
    """Which of the product's steps made a change."""
    written = {name for name, _ in change.put}
    if layout.POSITIONS in written:
        return "commit" if layout.HORIZONS in change.expect else "begin"
    if layout.SEAMS in written:
        return "swap"
    if layout.DEFINITION in change.put:
        return "register"
    if layout.HORIZONS in change.put:
        return "expire"
    if change.append:
        return "stage"
    if change.shorten:
        return "compact"
    if layout.RUNS in written:
        return "clear" if change.drop else "open"
    return "sweep" if layout.HORIZONS in change.expect else None


def entry_of(place):
    name, field = place
    if place == layout.STORE_ID:  # It is written with the definition, and would guard that in an empty store.
        return "definition"
    if name == layout.JOB:
        return field.decode()
    return field.decode().partition(":")[0] if name.startswith("stage:") else name


@dataclass(frozen=True)
class Without:
    """`step` no longer checks `entry`. With neither, every guard is in place."""

    step: str = ""
    entry: str = ""

    def change(self, change, maps):
        if step_of(change) != self.step:
            return change
        if self.entry == "digest":
            return replace(change, shorten=[_fitted(shortening, maps) for shortening in change.shorten])
        return replace(change, expect={at: value for at, value in change.expect.items() if entry_of(at) != self.entry})

    def read(self, wanted, maps):
        """The swap counts its chunks when it reads, too."""
        if (self.step, self.entry) == ("swap", "chunk"):
            for name, fields in wanted.items():
                maps[name] |= {field: b"staged" for field in fields or () if entry_of((name, field)) == "chunk"}
        return maps


def _fitted(shortening, maps):
    name, field = shortening.place
    found = maps.get(name, {}).get(field, b"")[: len(shortening.old)]
    return shortening._replace(old=found)
