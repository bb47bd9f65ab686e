"""A job whose code uses streambird's own names, in each way that a program can reach them. 0.3.0 can run it too."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
import polars as pl

import streambird as sb
from streambird import HyperLogLog, InputError, algebra, testing
from streambird.algebra import blobs, items

cut, COUNT, FORMAT = blobs.cut, sb.Count(), sb.Json()


@dataclass
class Click:
    ts: datetime
    url: str
    ms: int


class BitOr(sb.Value):
    def prepare(self, groups, urls):
        return self._bits(groups, 1 << (items.hashes(urls) % 8).astype("<i8"))

    def plus(self, groups, states):
        return self._bits(groups, self.present(states).to_numpy())

    def present(self, states):
        return pl.Series(blobs.to_rows(states, "<i8"))

    def _bits(self, groups, numbers):
        bits = np.zeros(groups.size, "<i8")
        np.bitwise_or.at(bits, groups.ids, numbers)
        return blobs.cut(bits[bits != 0], (bits != 0) * 8)


class BitOrWithRecipe(BitOr):
    def recipe(self):
        return [super().recipe(), BitOr.prepare, BitOr._bits]


class Longest(sb.Monoid[int]):
    def zero(self):
        return 0

    def prepare(self, url):
        return int(blobs.lengths(items.encode(pl.Series([url])))[0])

    def plus(self, a, b):
        return max(a, b)


def through_sb(row):
    return sb.Max("x").of(x=[row.ms]) > 0


def through_modules(row):
    return items.hashes(pl.Series([row.url]))[0] > 0 and algebra.blobs is blobs and callable(testing.check_laws)


def through_names(row):
    if not callable(cut):
        raise InputError("cut is not a function")
    return HyperLogLog("x").of(x=[row.url]) > 0


def through_instances(row):
    return COUNT is not FORMAT and job.name == "names" and clicks is not None


def through_imports(row):
    from streambird import Min
    from streambird.algebra import items as encodings

    return Min("x").of(x=[row.ms]) > 0 and encodings.width(pl.Int64()) == 8


job = sb.Job("names")
clicks = job.source("clicks", Click, time="ts")
own = {"bits": BitOr("url"), "bits_with_recipe": BitOrWithRecipe("url"), "longest": sb.Fold("url", Longest())}
clicks.sum_by_key("own", values={"n": sb.Count(), **own})
for function in (through_sb, through_modules, through_names, through_instances, through_imports):
    clicks.filter(function).sum_by_key(function.__name__, values={"n": sb.Count()})
