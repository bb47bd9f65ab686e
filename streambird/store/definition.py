"""What the store remembers of a job, and which changes to the job it allows."""

import copy
from dataclasses import dataclass
from typing import Any

from streambird.algebra import items
from streambird.errors import JobError, ResetUnderWay, StoreError
from streambird.job import identity
from streambird.job.job import Job
from streambird.store import layout

FORMAT = 2
DEFAULT_SHARDS = 8
_REMEMBERED = 100  # Versions of a job that are known again if they come back.

Record = dict[str, Any]


@dataclass(frozen=True)
class Description:
    """A job as it is written now."""

    name: str
    record: Record
    fingerprint: str
    file: str | None

    @classmethod
    def of(cls, job: Job) -> "Description":
        job.check()
        tables = {name: _describe_table(job, name) for name in job.tables}
        record = {"batch": str(job.batch), "tz": job.zone.key, "sources": sorted(job.sources), "tables": tables}
        data = layout.dump(record)
        fingerprint = identity.hash_text(data.decode() + identity.TOOLCHAIN)
        return cls(job.name, layout.load(data), fingerprint, identity.file_digest(job.file))


def _describe_table(job: Job, name: str) -> Record:
    table = job.tables[name]
    routes = [
        [route.source.name, route.source.decoder.describe(), [step.recipe for step in route.steps]]
        for route in job.routes[name]
    ]
    steps = identity.digest(routes, job.file)
    contents = {step.name: digest for step in job.lookups_of(name) if (digest := step.contents())}
    values = {
        label: {
            "kind": type(value).__name__,
            "parameters": value.parameters(),
            "types": [items.type_name(dtype) for dtype in value.dtypes],
            "recipe": identity.digest([steps, value.recipe()], job.file),
        }
        for label, value in table.values.items()
    }
    return {
        "key": [f"{column}: {items.type_name(dtype)}" for column, dtype in table.key.items()],
        "every": list(map(str, table.grains)),
        "keep": {str(grain): str(length) for grain, length in table.keep.items()},
        "values": values,
    } | ({"lookups": contents} if contents else {})


@dataclass(frozen=True)
class Definition:
    """A job as it is stored. `version` rises whenever the job would count an event differently."""

    record: Record

    @classmethod
    def load(cls, data: bytes | None) -> "Definition | None":
        if data == layout.RESETTING:
            raise ResetUnderWay("the job is being reset. If that was cut short, run `streambird reset` again")
        record = layout.load(data)
        if record and record["format"] > FORMAT:
            raise StoreError(f"the store has format {record['format']}, from a newer streambird: upgrade this one")
        return cls(record) if record else None

    @classmethod
    def blank(cls, job: Description, shards: int) -> "Definition":
        """What a job finds in an empty store."""
        settings = {"format": FORMAT, "shards": shards, "version": 0, "fingerprints": [], "retired": [], "file": None}
        return cls(job.record | settings | {"tables": {}})

    def dump(self) -> bytes:
        return layout.dump(self.record)

    @property
    def shards(self) -> int:
        return int(self.record["shards"])

    @property
    def version(self) -> int:
        return int(self.record["version"])

    @property
    def rank(self) -> tuple[int, ...]:
        """Of two shards' definitions, the later has the higher rank."""
        return self.version, self.record["format"], len(self.record["fingerprints"])

    def runs(self, job: Description) -> bool:
        return self.record["format"] == FORMAT and job.fingerprint in self.record["fingerprints"]

    def describes(self, job: Description) -> bool:
        """Whether `job` counts as the stored one does, though it may have another toolchain or no lookup tables."""
        try:
            return self.evolve(job).version == self.version
        except JobError:
            return False

    def has_retired(self, job: Description) -> bool:
        return job.fingerprint in self.record["retired"]

    def outdated(self, table: str, value: str, version: int) -> str | None:
        """Why a value may be wrong in a batch that this version of the job wrote."""
        stored = self.record["tables"][table]["values"][value]
        if version >= stored["since"]:
            return None
        return f"{value} was added later" if version < stored["added"] else "counted by older code"

    def evolve(self, job: Description) -> "Definition":
        """The definition once `job` has taken over. Raises JobError if the stored data would not fit it."""
        if self.runs(job):
            return self
        self._check(job)
        new, version = copy.deepcopy(self.record), self.version + 1
        same_text = job.file is not None and job.file == new["file"]
        for name, table in job.record["tables"].items():
            stored = new["tables"].setdefault(name, {"values": {}})
            stored |= {part: table[part] for part in ("key", "every", "keep")}
            for label, value in table["values"].items():
                stored["values"][label] = _evolve_value(stored["values"].get(label), value, version, same_text)
            if "lookups" in table and table["lookups"] != stored.get("lookups"):  # Other rows are like other steps.
                stored["lookups"] = table["lookups"]
                for label in table["values"]:
                    stored["values"][label]["since"] = version
        for name, table in new["tables"].items():  # What the job has dropped keeps its data, but no longer grows.
            for label in table["values"].keys() - job.record["tables"].get(name, {}).get("values", ()):
                table["values"][label]["recipes"] = {}
        new |= {"format": FORMAT, "sources": job.record["sources"], "file": job.file}
        if _meaning(new) == _meaning(self.record):  # Only Python or Polars has changed.
            return Definition(new | {"fingerprints": [*new["fingerprints"], job.fingerprint]})
        retired = [old for old in new["retired"] + new["fingerprints"] if old != job.fingerprint][-_REMEMBERED:]
        return Definition(new | {"version": version, "fingerprints": [job.fingerprint], "retired": retired})

    def _check(self, job: Description) -> None:
        def same(what: str, stored: object, ours: object, advice: str = "rename the job") -> None:
            if stored != ours:
                raise JobError(
                    f"job {job.name} disagrees with the store: {what} is {stored} there and {ours} here. "
                    f"Change it back, {advice}, or start again with `streambird reset`"
                )

        for part in ("batch", "tz"):
            same(part, self.record[part], job.record[part])
        stored_sources, sources = set(self.record["sources"]), set(job.record["sources"])
        if stored_sources - sources and sources - stored_sources:  # Under a new name it would be read again.
            same("the list of sources", sorted(stored_sources), sorted(sources))
        for name, table in job.record["tables"].items():
            if stored := self.record["tables"].get(name):
                for part in ("key", "every"):
                    same(f"{part} of table {name}", stored[part], table[part], "rename the table")
                for label in stored["values"].keys() & table["values"].keys():
                    pair = _signature(stored["values"][label]), _signature(table["values"][label])
                    same(f"value {label} of table {name}", *pair, "rename the value")


def _evolve_value(stored: Record | None, value: Record, version: int, same_text: bool) -> Record:
    recipe = {identity.TOOLCHAIN: value["recipe"]}
    if not stored or not stored["recipes"]:
        kind = {part: value[part] for part in ("kind", "parameters", "types")}
        return kind | {"recipes": recipe, "since": version, "added": version}
    if stored["recipes"].get(identity.TOOLCHAIN, value["recipe"] if same_text else None) == value["recipe"]:
        return stored | {"recipes": stored["recipes"] | recipe}
    return stored | {"recipes": recipe, "since": version}


def _meaning(record: Record) -> object:
    return record["sources"], {
        name: (table["keep"], {label: v["recipes"] and v["since"] for label, v in table["values"].items()})
        for name, table in record["tables"].items()
    }


def _signature(value: Record) -> str:
    parameters = [f"{name}={setting}" for name, setting in sorted(value["parameters"].items())]
    return f"{value['kind']}({', '.join([*value['types'], *parameters])})"
