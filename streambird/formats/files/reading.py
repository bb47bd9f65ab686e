"""This module finds files, and hands each to the reader for its extension."""

import fnmatch
import glob
import os
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import xxhash

from streambird.errors import InputError
from streambird.formats.decoder import Decoder
from streambird.formats.files import avro_files, csv_files, delta_tables, json_arrays, parquet_files, w3c_logs
from streambird.formats.files.blocks import STDIN, Block, Rewritten
from streambird.formats.files.extensions import AVRO, DELIMITERS, PARQUET, codec_of, extension_of
from streambird.formats.files.lake_tables import DELTA_LOG, Lake
from streambird.formats.files.locations import S3, DeltaFile, Location, S3Object, list_objects
from streambird.formats.files.partitions import partition_values
from streambird.formats.files.text_files import Cutter
from streambird.formats.messages.format import Json
from streambird.formats.rejects import ROW

_CHECKSUMS = (".crc", ".md5", ".sha1", ".sha256", ".sha512")


def find_files(inputs: Sequence[str], *, missing_ok: bool = False) -> list[Location]:
    """Return the files that these paths, folders and globs name, on disk or in S3.

    Each file appears once. They are in the order of the inputs, and sorted by name within each input. Of a Delta
    table, only the files of its current version are returned. `missing_ok` is for a stream, which waits for files to
    come and cannot follow a table.

    >>> [str(path) for path in find_files(["-", "no/such/*.csv"], missing_ok=True)]
    ['-']
    """
    files: dict[object, Location] = {}
    lake = Lake()
    real_folder = cache(os.path.realpath)  # A stream lists its files several times a second.

    def real(path: Location) -> object:
        if not isinstance(path, Path):
            return path
        folder, name = os.path.split(os.path.realpath(path) if path.is_symlink() else path)
        return real_folder(folder), name

    for name in inputs:
        found: Sequence[Location] = (
            sorted(set(_expand_s3(name, lake)))
            if name.startswith(S3)
            else [STDIN]
            if name == "-"
            else sorted(_expand(name))
        )
        if not found and not missing_ok:
            problem = "holds no files" if Path(name).is_dir() else "matches no file" if _is_glob(name) else "not found"
            raise InputError(f"{name}: {problem}")
        if len(inputs) == len(found) == 1:
            return lake.current(found, followed=missing_ok)
        for path in found:
            files.setdefault(name if name == "-" else real(path), path)
    return lake.current(list(files.values()), followed=missing_ok)


def covers(given: Path, path: Path) -> bool:
    """Tell whether `find_files`, given this path, folder or glob, would find a file at `path` if there were one.

    >>> [covers(Path(given), Path("/logs/app.log")) for given in ("/logs", "/*/*.log", "/logs/*.csv")]
    [True, True, False]
    """
    return _matches(path.parts, given.parts) and all(_is_data(part) for part in path.parts if part not in given.parts)


def read_blocks(
    path: Location,
    *,
    after: tuple[int, str] | None = None,
    growing: bool = False,
    columns_of: Decoder | None = None,
    size: int = 8 * 2**20,
    rows: int = 500_000,
) -> Iterator[Block]:
    """Cut a file into blocks of about `size` bytes of text, or `rows` rows of Parquet.

    To resume after a block, pass its `(end, bookmark)` as `after`. In a file that is `growing`, a last record that is
    not yet whole is left for later. With `columns_of`, a CSV file's header is found by the names of that decoder's
    fields, and not by its shape.
    """
    if columns_of is not None and (values := partition_values(path)):
        columns_of = columns_of.with_fallbacks(values)
    extension = extension_of(path)
    codec_of(path, extension)
    if isinstance(path, DeltaFile):
        yield from delta_tables.delta_blocks(path, after, columns_of, rows)
    elif extension in PARQUET:
        yield from parquet_files.parquet_blocks(path, after, growing, columns_of, rows)
    elif extension == AVRO:
        # Avro's blocks are smaller, because records take many times their bytes once they are Python objects.
        yield from avro_files.avro_blocks(path, after, growing, columns_of, max(size // 8, 1))
    else:
        yield from _text_blocks(path, after, growing, columns_of, size)


def read_in_python(path: Location) -> bool:
    """Tell whether reading this file calls Python for each record, whatever the source's format is."""
    return extension_of(path) == AVRO


def is_table(path: Location) -> bool:
    """Tell whether a file's records cannot be understood without its header or footer."""
    return extension_of(path) in (*PARQUET, AVRO, *DELIMITERS)


def identify(path: Location, *, growing: bool, columns_of: Decoder | None = None) -> str | None:
    """Return a hash of the file's first record, or None if it has none.

    Renaming the file, appending to it or compressing it does not change the hash. For CSV the hash covers the header
    too, and without `columns_of` the first two lines are taken for the header and the record. For Parquet it is the
    hash of the footer.
    """
    if path == STDIN:
        raise InputError("standard input can be read only once, so it cannot be recognised again; name a file")
    extension = extension_of(path)
    if extension in PARQUET:
        return parquet_files.footer_hash(path, growing)
    if extension == AVRO:
        return avro_files.identity(path, growing)
    size, lines = 2**12, list[bytes]()
    by_lines = extension in DELIMITERS and columns_of is None
    if by_lines:
        blocks = Cutter(path, None, growing).blocks(size)
    else:
        blocks = read_blocks(path, growing=growing, columns_of=columns_of, size=size)
    for block in blocks:
        records = block.records()
        if isinstance(block, csv_files.CsvBlock) and records.height:
            return _hash([repr(block.header.names).encode(), *block.payloads([records[ROW][0]])])
        if isinstance(block, w3c_logs.W3cBlock) and records.height:
            return _hash(block.payloads([records[ROW][0]]))
        lines += records["value"].to_list()
        if len(lines) > by_lines:
            return _hash(lines[: 1 + by_lines])
    return None


def _text_blocks(
    path: Location, after: tuple[int, str] | None, growing: bool, decoder: Decoder | None, size: int
) -> Iterator[Block]:
    """Cut a JSON array, a W3C log, a CSV file or plain lines. A source with a format of its own gets a log's lines."""
    extension = extension_of(path)
    in_lines = after is not None and not after[1].startswith(json_arrays.BOOKMARK)
    cutter = Cutter(path, after if in_lines else None, growing)
    is_json = decoder is None or isinstance(decoder.for_text().format, Json)
    may_be_array = not in_lines and is_json and extension not in DELIMITERS
    if may_be_array and json_arrays.opens_array(cutter.stream, named=extension in (".json", "")):
        return json_arrays.array_blocks(cutter.stream, after, growing, size)
    if after and not in_lines:
        raise Rewritten.of(path)
    is_w3c = (is_json or extension in DELIMITERS) and w3c_logs.is_w3c(cutter, after)
    if is_w3c is None:
        return iter(())
    if is_w3c:
        return w3c_logs.w3c_blocks(cutter, after, decoder, size)
    if extension in DELIMITERS:
        return csv_files.csv_blocks(cutter, DELIMITERS[extension], after, decoder, size)
    return cutter.blocks(size)


def _hash(records: list[bytes]) -> str:
    return xxhash.xxh3_64_hexdigest(b"\n".join(records))


def _is_glob(name: str) -> bool:
    return glob.escape(name) != name


def _expand(name: str) -> Iterator[Path]:
    path = Path(name).expanduser()
    if name and path.exists():
        yield from _walk(path) if path.is_dir() else [path]
    elif name:
        fixed = next((number for number, part in enumerate(path.parts) if _is_glob(part)), 0)
        for match in map(Path, glob.iglob(str(path), recursive=True)):  # noqa: PTH207 (Path.glob takes no absolute pattern)
            # A name that the pattern spells out is kept, even if it is hidden or starts with `_`.
            if all(_is_data(part) for part in match.parts[fixed:] if part not in path.parts):
                yield from _walk(match) if match.is_dir() else [match] if match.is_file() else []


def _expand_s3(url: str, lake: Lake) -> Iterator[S3Object]:
    parts = url.removeprefix(S3).rstrip("/").split("/")
    fixed = next((number for number, part in enumerate(parts) if _is_glob(part)), len(parts))
    objects = list_objects("/".join(parts[:fixed]))
    lake.note_listing("/".join(parts[:fixed]), objects)
    for found in objects:
        table, in_log, _ = found.key.partition(f"/{DELTA_LOG}/")
        whole_table = in_log and DELTA_LOG not in parts
        rest = (table if whole_table else found.key).split("/")[fixed:]
        if _matches(rest, parts[fixed:]) and all(_is_data(part) for part in rest if part not in parts):
            yield S3Object(f"{table}/{DELTA_LOG}", 0) if whole_table else found


def _matches(parts: Sequence[str], patterns: Sequence[str]) -> bool:
    """Tell whether a glob matches this path, or a folder above it."""
    if not patterns:
        return True
    if patterns[0] == "**":
        return any(_matches(parts[skipped:], patterns[1:]) for skipped in range(len(parts)))
    named = bool(parts) and (parts[0] == patterns[0] or fnmatch.fnmatchcase(parts[0], patterns[0]))
    return named and _matches(parts[1:], patterns[1:])


def _walk(folder: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise InputError(f"{error.filename} cannot be read: {error.strerror}") from error

    if folder.name == DELTA_LOG:  # A shell gives this for `table/*`.
        yield folder
        return
    seen = set()
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        seen.add(Path(parent).resolve())
        if DELTA_LOG in folders:
            yield Path(parent, DELTA_LOG)
        folders[:] = sorted(name for name in folders if _is_data(name) and Path(parent, name).resolve() not in seen)
        yield from (path for name in names if _is_data(name) and _is_or_was_file(path := Path(parent, name)))


def _is_or_was_file(listed: Path) -> bool:
    """A name that has gone since it was listed is kept, so that the caller notices: its file may have a new name."""
    return listed.is_file() or not os.path.lexists(listed)


def _is_data(name: str) -> bool:
    """Tell whether a name is that of data, and not of a hidden file, a checksum, an editor's file or metadata.

    Hadoop and Spark start the names of their own files with `_`, but `_day=1` is a partition of data. Kafka Connect
    keeps unfinished files in `+tmp`, and `hdfs dfs -put` ends their names with `._COPYING_`. Editors keep an
    old copy in `a.csv~`, unsaved changes in `#a.csv#`, and a lock in `~$a.csv`.
    """
    if name == "+tmp" or name.endswith(("._COPYING_", "~")) or name.startswith("~$") or name[:1] == name[-1:] == "#":
        return False
    return not (name.startswith(".") or (name.startswith("_") and "=" not in name) or name.lower().endswith(_CHECKSUMS))
