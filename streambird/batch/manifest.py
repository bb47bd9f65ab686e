"""Which batches each input file touches, so that a backfill reads only what a change affects."""

import secrets
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from streambird.batch.mapreduce import File
from streambird.formats import stamp_of
from streambird.job.identity import hash_text
from streambird.store import layout
from streambird.store.contract import Change, Map
from streambird.store.seam import Backfilled
from streambird.store.shards import Shards, together


class Manifest:
    """The store's list of files is only a cache: without it, every file is read and the outcome is the same."""

    def __init__(self, shards: Shards, files: Sequence[File], version: int, listed: Map, seams: Sequence[Map]) -> None:
        self.shards, self.seams, self.version = shards, seams, version
        with ThreadPoolExecutor(16) as pool:  # In S3, each stamp is a request.
            self.stamps = dict(zip(files, pool.map(lambda file: _stamp(file, version), files), strict=True))
        self.files: dict[int, list[File]] = defaultdict(list)
        """By batch."""
        self.known: set[File] = set()
        self.learnt: dict[File, list[int]] = {}
        for file, stamp in self.stamps.items():
            if (entry := layout.load(listed.get(_field(file)))) and entry["stamp"] == stamp:
                self._note(file, entry["batches"])

    @classmethod
    async def read(cls, shards: Shards, files: Sequence[File], version: int) -> "Manifest":
        (listed,) = await shards.store.scan(0, [layout.FILES])
        seams = await together(shards.store.scan(shard, [layout.SEAMS]) for shard in range(shards.count))
        return cls(shards, files, version, listed, [seam for (seam,) in seams])

    def unknown(self) -> list[File]:
        return [file for file in self.stamps if file not in self.known]

    def learn(self, batches: Mapping[File, Collection[int]]) -> None:
        for file, touched in batches.items():
            self.learnt[file] = sorted(touched)
            self._note(file, touched)

    def touching(self, batches: Collection[int]) -> list[File]:
        wanted = {file for batch in batches for file in self.files[batch]}
        return [file for file in self.stamps if file in wanted]

    def digest(self, batch: int) -> str:
        return hash_text(" ".join(sorted(self.stamps[file] for file in self.files[batch])))

    def published(self, batch: int) -> bool:
        """Whether every shard holds what these files and this code give."""
        swaps, digest = (
            (Backfilled.load(seams.get(layout.batch_field(batch))) for seams in self.seams),
            self.digest(batch),
        )
        return all(swap and (swap.inputs, swap.version) == (digest, self.version) for swap in swaps)

    async def save(self) -> None:
        entries = [
            (_field(file), layout.dump({"stamp": self.stamps[file], "batches": b})) for file, b in self.learnt.items()
        ]
        for at in range(0, len(entries), 1000):
            await self.shards.store.apply(
                0, Change(put={(layout.FILES, name): entry for name, entry in entries[at : at + 1000]})
            )

    def _note(self, file: File, batches: Collection[int]) -> None:
        self.known.add(file)
        for batch in batches:
            self.files[batch].append(file)


def _field(file: File) -> bytes:
    return hash_text(f"{file.source}={file.path.resolve()}").encode()


def _stamp(file: File, version: int) -> str:
    """Changes when the file or the code does. A pipe never has the same one twice."""
    stamp = stamp_of(file.path)
    return hash_text(f"{_field(file)!r} {stamp} {version}") if stamp else secrets.token_hex(8)
