import numpy as np
import polars as pl

from streambird.algebra.value import timed
from streambird.columns.groups import Groups


def one_group(rows):
    return Groups(np.zeros(rows, np.int64), 1)


class Bound:
    """A value on one table of events, with its states as plain bytes."""

    def __init__(self, value, **columns):
        self.events = timed(pl.DataFrame(columns))
        self.value = value.bind_to(self.events)

    def state(self, rows=slice(None)):
        events = self.events[rows]
        return self.value.states_of(events, one_group(events.height)).item()

    def states(self, ids, size):
        return self.value.states_of(self.events, Groups(np.asarray(ids), size)).to_list()

    def plus(self, *states):
        return self.value.plus(one_group(len(states)), pl.Series(states, dtype=pl.Binary)).item()

    def read(self, state):
        return self.value.read(pl.Series([state], dtype=pl.Binary)).to_list()[0]

    def inspect(self):
        return self.value.inspect(self.state())

    def merged(self, parts, seed):
        """The state, from a random merge tree over random parts."""
        chance = np.random.default_rng(seed)
        states = self.states(chance.integers(parts, size=self.events.height), parts)
        while len(states) > 1:
            chance.shuffle(states)
            count = chance.integers(2, 5)
            states = [self.plus(*states[:count]), *states[count:]]
        return states[0]
