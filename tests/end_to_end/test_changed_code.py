"""After any change to what a job reaches, answers say so, and a backfill recomputes them."""

import pytest

from tests.cli.support import click, streambird, write_lines
from tests.job.identity.programs import fresh, write
from tests.job.identity.test_identity_of_code import installed, wanted

pytestmark = pytest.mark.slow

EVENTS = [click(url="/api/a", ms=ms) for ms in (5, 15, 25)]
NESTED = """
def wanted(row):
    keep = False
    if row.ms > 0:
        if row.ms > 10:
            if row.ms > 20:
                row.url.lower()
{}keep = True
    return keep
clicks = clicks.filter(wanted)
"""
FIRST_MATCH = "return next(row.ms > limit for start, limit in RULES.items() if row.url.startswith(start))"


def by_limit(program):
    """Two versions, of which the first counts two of the events, and the second all three."""
    return [program(limit) for limit in (10, 1)]


def helper(limit):
    return {"rules.py": f"def slow(ms):\n    return bool(ms > {limit})\n"}


def held(value, use):
    imports = "import collections, string, pandas"
    return by_limit(lambda n: (wanted(f"return row.ms > {use}", before=f"{imports}\nX = {value.format(n)}"), {}))


CHANGES = {
    "a line moves": [(NESTED.format(" " * indent), {}) for indent in (12, 8)],
    "rules are reordered": [
        (wanted(FIRST_MATCH, before=f"RULES = {rules}"), {}) for rules in ({"/api": 10, "/": 1}, {"/": 1, "/api": 10})
    ],
    "a helper imported inside": by_limit(lambda n: (wanted("import rules", "return rules.slow(row.ms)"), helper(n))),
    "a helper in map_elements": by_limit(
        lambda n: ("import rules\nclicks = clicks.filter(pl.col('ms').map_elements(rules.slow, pl.Boolean))", helper(n))
    ),
    "a pandas Series": held("pandas.Series([{}])", "X[0]"),
    "a Template": held("string.Template('{}')", "int(X.substitute())"),
    "a defaultdict's factory": held("collections.defaultdict(lambda: {})", "X[row.url]"),
    "a file": by_limit(lambda n: (wanted("with open('n') as n:", "    return row.ms > int(n.read())"), {"n": str(n)})),
    "a version": by_limit(
        lambda n: (wanted("return row.ms > int(open(row.url[-1]).read())", before=f"job.version = {n}"), {"a": str(n)})
    ),
}


class Operator:
    def __init__(self, folder, name, store):
        self.folder, self.name, self.store = folder, name, store
        self.events = write_lines(folder / "events.jsonl", EVENTS)

    def deploy(self, release, steps, files):
        self.job = write(self.folder / release, steps, files, self.name)

    def run(self, command, *arguments, status=0):
        with fresh(self.job.parent):
            return streambird(command, self.job, *arguments, "--store", self.store, status=status)

    def answer(self):
        """The count, and whether it is said to come from older code."""
        result = self.run("query", "pages", "--format", "jsonl")
        return sum(row["n"] for row in result.rows), "counted by older code" in result.err


@pytest.fixture
def operator(tmp_path, job_name, redis_url):
    return Operator(tmp_path, job_name, redis_url)


@pytest.mark.parametrize(("before", "after"), CHANGES.values(), ids=CHANGES)
def test_a_change_is_marked_and_then_recomputed(operator, kafka, before, after):
    topic = kafka.create_topic()
    kafka.produce(topic, EVENTS)
    operator.deploy("first", *before)
    operator.run("stream", kafka.url(topic), "--until-caught-up")
    operator.run("backfill", operator.events)
    operator.deploy("again", *before)
    assert "1 unchanged" in operator.run("backfill", operator.events).err
    assert operator.answer() == (2, False)
    operator.deploy("second", *after)
    assert operator.answer() == (2, True)
    operator.run("backfill", operator.events)
    assert operator.answer() == (3, False)


def test_an_upgraded_library_is_recomputed_and_misleads_no_reader(operator):
    steps = wanted("return rules.slow(row.ms)", before="import rules")
    operator.deploy("first", steps, installed("rules", "1.0", helper(10)))
    operator.run("backfill", operator.events)
    operator.deploy("second", steps, installed("rules", "2.0", helper(1)))
    assert operator.answer() == (2, False)
    assert "pages.n will be partial" in operator.run("check").err
    operator.run("backfill", operator.events)
    assert operator.answer() == (3, False)


def test_writers_and_check_ask_for_a_version_and_readers_do_not(operator):
    operator.deploy("first", wanted("return row.ms > 10"), {})
    operator.run("backfill", operator.events)
    operator.deploy("second", wanted("return open(row.url)"), {})
    for command in (["stream", operator.events, "--until-caught-up"], ["backfill", operator.events], ["check"]):
        error = operator.run(*command, status=2).error
        assert "what wanted reads through open" in error
        assert "version=1" in error
    assert operator.answer() == (2, True)


def test_check_shows_a_keep_that_would_delete_buckets(operator):
    table = "clicks.sum_by_key('pages', every='1h', values={{'n': sb.Count()}}, keep={!r})"
    operator.deploy("first", table.format(None), {})
    operator.run("backfill", write_lines(operator.events, [click("2020-01-01T10:00:00Z")]))
    operator.deploy("second", table.format("1d"), {})
    assert "would delete stored buckets" in operator.run("check", status=2).error
