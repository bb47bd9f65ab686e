"""Makes signed arithmetic in an expression raise where Polars would let it wrap, so that the event is a reject.

Each operation is done in 128 bits, and its result is cast strictly to the type that Polars would have given it.
Unsigned arithmetic is left to wrap: hashing needs that, and so does a test such as `(n > 5) & (n - 5 > 2)`.
"""

import operator
from collections.abc import Callable

import polars as pl

from streambird.job.expressions.row_wise import children, reads_rows
from streambird.job.expressions.trees import Node, Tree, kind_of

_TOO_LARGE = 2**100


def _power(base: pl.Expr, exponent: pl.Expr) -> pl.Expr:
    """Raise a number to a power. That can wrap even in 128 bits, so the size is first estimated in floats."""
    fits = base.cast(pl.Float64).abs().pow(exponent.cast(pl.Float64)).fill_null(0) < float(_TOO_LARGE)
    return pl.when(fits).then(base.pow(exponent)).otherwise(pl.lit(_TOO_LARGE, pl.Int128))


_OPERATIONS: dict[str, Callable[..., pl.Expr]] = {
    "Plus": operator.add,
    "Minus": operator.sub,
    "Multiply": operator.mul,
    "Negate": lambda number: number * -1,  # Polars cannot negate 128 bits.
    "Abs": operator.abs,
    "Pow": _power,
}


def checked(expression: pl.Expr, schema: pl.Schema) -> pl.Expr:
    """Return an expression with the same name, type and results, which raises on an overflow.

    An expression that Polars cannot rebuild exactly from its tree, such as one with a Python function or an infinity,
    is returned as it is.
    """
    tree, empty = Tree(expression), pl.DataFrame(schema=schema)
    if tree.callbacks or not _has_arithmetic(tree.root) or not tree.build(tree.root).meta.eq(expression):
        return expression

    def rewrite(node: Node) -> Node:
        for holder, key in children(node):
            holder[key] = rewrite(holder[key])
        if (operation := _operation(node)) is None or not reads_rows(node):
            return node
        dtypes = empty.select(tree.build(node)).dtypes
        if len(dtypes) != 1 or not dtypes[0].is_signed_integer() or dtypes[0] == pl.Int128:
            return node
        first, *others = (tree.build(holder[key]) for holder, key in children(node))
        return tree.node(operation(first.cast(pl.Int128), *others).cast(dtypes[0]))

    return tree.build(rewrite(tree.root))


def _operation(node: Node) -> Callable[..., pl.Expr] | None:
    kind, body = kind_of(node)
    if kind == "Pow" and body["function"][kind] != "Generic":  # It is a root.
        return None
    return _OPERATIONS.get(body["op"] if kind == "BinaryExpr" else kind)


def _has_arithmetic(node: Node) -> bool:
    return _operation(node) is not None or any(_has_arithmetic(holder[key]) for holder, key in children(node))
