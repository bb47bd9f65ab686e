"""The checks catch broken monoids and jobs, and pass sound ones."""

import itertools
import textwrap
from dataclasses import dataclass

import polars as pl
import pytest

import streambird as sb
from streambird.cli import execute
from streambird.testing import Counterexample, check_laws, check_splits


def monoid(hint, zero, plus, **methods):
    class Own(sb.Monoid[hint]):
        def zero(self):
            return zero

        def plus(self, a, b):
            return plus(a, b)

    return type("Own", (Own,), {name: staticmethod(method) for name, method in methods.items()})()


@dataclass
class Moments:
    total: float
    count: int


class Mean(sb.Monoid[Moments]):
    def zero(self):
        return Moments(0.0, 0)

    def prepare(self, x: float):
        return Moments(x / 3, 1)

    def plus(self, a, b):
        return Moments(a.total + b.total, a.count + b.count)


@dataclass
class Event:
    x: float


MEAN_OF_MEANS = monoid(float | None, None, lambda a, b: b if a is None else a if b is None else (a + b) / 2)


@pytest.mark.parametrize(
    "sound",
    [
        Mean(),
        monoid(set[tuple[str, int]], set(), set.union),
        monoid(dict[str, int], {}, lambda a, b: {key: a.get(key, 0) + b.get(key, 0) for key in a | b}),
    ],
)
def test_sound_monoids_pass(sound):
    assert check_laws(sound) is None


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (MEAN_OF_MEANS, "associativity"),
        (monoid(int, 0, max), r"identity:\n  a = -1\n  plus\(zero, a\) = 0"),
        (monoid(str, "", str.__add__), "commutativity:\n  a = 'a'\n  b = 'b'"),
        (monoid(set[int], set(), set.__ior__), "changes no argument"),
        (monoid(int, 0, lambda a, b: (a + b) / 1), "bytes:\n  a = 0 . 0\n  raises TypeError: expected int, not 0.0"),
        (monoid(int, 0, int.__add__, present=lambda n: 1 / n), "presented:\n  a = 0\n  raises ZeroDivisionError"),
        (monoid(int, 0, lambda a, b: a + b - 1 if min(a, b) > 8 else a + b, prepare=lambda x: 1), "cannot make up"),
    ],
)
def test_broken_monoids_are_caught(broken, message):
    with pytest.raises(sb.UsageError, match=message):
        check_laws(broken)


def test_a_fault_that_needs_large_states_is_found_and_shrunk():
    with pytest.raises(Counterexample, match="associativity") as caught:
        check_laws(monoid(int, 0, lambda a, b: a + b - 1 if min(a, b) > 8 else a + b), [1])
    assert str(caught.value).count("1 + ") == 18 - 3


def test_a_fold_is_checked_on_its_events():
    with pytest.raises(Counterexample, match="associativity"):
        check_laws(sb.Fold("x", MEAN_OF_MEANS), [{"x": 1.0}, {"x": 2.0}])


def test_a_value_whose_prepare_disagrees_with_its_plus_is_caught():
    class Seen(sb.Count):
        def prepare(self, groups, *columns):
            return pl.Series([b"\x01" if count else b"" for count in groups.counts])

    with pytest.raises(Counterexample, match="prepare agrees with plus") as caught:
        check_laws(Seen(), [{"x": n} for n in range(20)], runs=10)
    assert str(caught.value).count("{'x': 0}") == 2


def job_of(value, keep=lambda event: True):
    job = sb.Job("splits")
    job.source("events", Event).filter(keep).sum_by_key("total", values={"it": value})
    return job


EVENTS = [{"x": n} for n in range(40)]


def test_a_sound_job_splits_freely():
    assert check_splits(job_of(sb.Fold("x", Mean())), EVENTS) is None


def test_a_mean_of_means_is_caught_with_three_events():
    with pytest.raises(Counterexample, match="table total depends on how") as caught:
        check_splits(job_of(sb.Fold("x", MEAN_OF_MEANS)), EVENTS)
    assert str(caught.value).count("events(x=") == 3


def test_a_step_that_remembers_is_caught():
    calls = itertools.count()
    with pytest.raises(Counterexample):
        check_splits(job_of(sb.Sum("x"), lambda event: next(calls) % 2 == 0), EVENTS)


def test_checking_on_nothing_is_an_error():
    with pytest.raises(sb.UsageError, match="nothing to check"):
        check_splits(job_of(sb.Count()), [])
    with pytest.raises(sb.UsageError, match="nothing to check"):
        check_laws(Mean(), ["text"])


JOB = """
    from dataclasses import dataclass
    import streambird as sb

    @dataclass
    class Event:
        x: float

    class Own(sb.Monoid[float | None]):
        def zero(self):
            return None

        def plus(self, a, b):
            return b if a is None else a if b is None else {plus}

    job = sb.Job("own")
    job.source("events", Event).sum_by_key("total", values=dict(own=sb.Fold("x", Own())))
"""


@pytest.mark.parametrize(
    ("plus", "inputs", "status", "message"),
    [
        ("a + b", [], 0, "total.own keeps the laws on made-up inputs"),
        ("a + b", ["events.csv"], 0, "3 events give one answer"),
        ("(a + b) / 2", [], 2, "Own breaks associativity:\n  a = 0.0\n  b = 0.0\n  c = 1.0\n"),
        ("(a + b) / 2", ["events.csv"], 2, "total.own, on the sample: Own breaks associativity:\n  a = 5.0"),
    ],
)
def test_the_check_command(plus, inputs, status, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.py").write_text(textwrap.dedent(JOB.format(plus=plus)))
    (tmp_path / "events.csv").write_text("x\n5\n6\n7\n")
    assert execute(["check", "own.py", *inputs]) == status
    assert message in capsys.readouterr().err
