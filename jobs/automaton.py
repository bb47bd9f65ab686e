"""Whether each session's actions spell a word of the regular language `login (view | add)* add pay logout?`.

An action is a function from state to state, and functions compose. That is associative, but it does not commute, so
`Collect` first puts the actions in the order of their events, however they arrived.

streambird run jobs/automaton.py actions.jsonl
"""

from dataclasses import dataclass
from datetime import datetime
from functools import reduce

import streambird as sb

Transition = dict[str, str]  # A state that is not listed leads nowhere.

TRANSITIONS: dict[str, Transition] = {
    "login": {"new": "browsing"},
    "view": {"browsing": "browsing", "added": "browsing"},
    "add": {"browsing": "added", "added": "added"},
    "pay": {"added": "paid"},
    "logout": {"paid": "gone"},
}


@dataclass
class Action:
    ts: datetime
    session: str
    action: str


def compose(first: Transition, second: Transition) -> Transition:
    return {start: second[middle] for start, middle in first.items() if middle in second}


def accepted(actions: list[str]) -> bool:
    whole = reduce(compose, (TRANSITIONS.get(action, {}) for action in actions), {"new": "new"})
    return whole.get("new") in ("paid", "gone")


job = sb.Job("automaton")
job.source("actions", Action, time="ts").sum_by_key(
    "sessions", key="session", values={"bought": sb.Collect("action").then(accepted)}
)
