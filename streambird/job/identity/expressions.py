"""Describes a Polars expression as plain data that is the same in every process."""

import sys
from pathlib import Path
from typing import Any

import polars as pl

from streambird.job.expressions.trees import Node, Tree, kind_of, series_in, unwrap


class ExpressionParts:
    """This takes one expression apart into its tree, its Python functions and its plugins."""

    def __init__(self, expression: pl.Expr) -> None:
        self._tree = Tree(expression)
        self.functions: list[Any] = []
        """These are the Python functions that the expression was given."""
        self.wrappers: list[Any] = []
        """These are the settings with which Polars calls those functions."""
        self.plugins: list[Path] = []
        self.root = self._normalise(self._tree.root), self._tree.not_finite()

    @property
    def literals(self) -> list[str]:
        """These are the constants, which do not depend on how a version of Polars lays out the tree."""
        found, waiting = set(), [(self.root[0], False)]
        while waiting:
            part, inside = waiting.pop()
            if isinstance(part, dict):
                waiting += [(value, inside or key in ("Dyn", "Scalar", "Series")) for key, value in part.items()]
            elif isinstance(part, list):
                waiting += [(item, inside) for item in part]
            elif inside:
                found.add(repr(part.values if isinstance(part, _SeriesValues) else part))
        return sorted(found)

    def _normalise(self, part: Any) -> Any:
        """Return a part of the tree without what differs between processes, and collect its functions."""
        if (series := series_in(part)) is not None:
            return _SeriesValues(series)
        if found := self._tree.function_in(part):
            functions, wrappers = unwrap(found[1])
            self.functions += functions
            self.wrappers += wrappers
            return found[0]
        if isinstance(part, list):
            return [self._normalise(item) for item in part]
        if not isinstance(part, dict):
            return part
        normalised = {key: self._normalise(value) for key, value in part.items()}
        if "FfiPlugin" in normalised:
            self.plugins.append(Path(sys.prefix, normalised["FfiPlugin"].pop("lib")))
        if normalised.keys() == {"Function"}:
            _sort_unordered(normalised)
        return normalised


class _SeriesValues:
    """This holds the values of a Series literal, and its repr shows all of them."""

    def __init__(self, series: pl.Series) -> None:
        self.dtype, self.values = series.dtype, series.to_list()
        self.name = series.name
        self.nanoseconds = "'ns'" in repr(series.dtype) and sorted(map(repr, series.to_physical().to_list()))

    def __repr__(self) -> str:
        return repr((self.name, self.dtype, self.values, self.nanoseconds))


def _sort_unordered(node: Node) -> None:
    """Sort the lists whose order has no meaning, such as that of `is_in`. They are often made from a set."""
    kind, body = kind_of(node)
    lists = [_list_in(given) for given in body["input"]]
    if kind in ("Boolean.IsIn", "StringExpr.ContainsAny") and lists[1] is not None:
        if "'Series'" in repr(body["input"][1])[:30] and len(lists[1]) == 1 and isinstance(lists[1][0], list):
            lists[1][0].sort(key=repr)
        lists[1].sort(key=repr)
    elif kind == "ListExpr.Contains" and lists[0] is not None:
        lists[0].sort(key=repr)
    elif kind in ("Replace", "ReplaceStrict") and (old := lists[1]) is not None:
        new = lists[2]
        if new is not None and len(new) == len(old) > 0:
            old[:], new[:] = zip(*sorted(zip(old, new, strict=True), key=repr), strict=True)
        elif len(new) == 1 if new is not None else kind_of(body["input"][2])[0] == "Literal":
            old.sort(key=repr)


def _list_in(node: Node) -> list[Any] | None:
    match node:
        case {"Literal": {"Scalar": {"List": _SeriesValues(values=values)}} | {"Series": _SeriesValues(values=values)}}:
            return values
        case {"Agg": {"Implode": {"input": inner}}}:
            return _list_in(inner)
    return None
