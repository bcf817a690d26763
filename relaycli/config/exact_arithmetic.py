"""Arithmetic in a condition is done as on paper, so that 0.10 + 0.20 equals 0.30."""

import math
import operator
from collections.abc import Callable, Iterable
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_UP, Decimal
from fractions import Fraction
from typing import Any

from jinja2 import Environment, nodes, pass_environment
from jinja2.filters import make_attrgetter
from jinja2.visitor import NodeTransformer

from relaycli.config.operands import as_number

_OPERATIONS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%": operator.mod,
}
_ROUNDINGS = {"common": ROUND_HALF_UP, "ceil": ROUND_CEILING, "floor": ROUND_FLOOR}


class ExactArithmetic(NodeTransformer):
    """Rewrites a template's operators, `sum` and `round` as the `FILTERS` here."""

    def visit(self, node: nodes.Node, *args: object, **kwargs: object) -> nodes.Node:
        node = self.generic_visit(node)
        if isinstance(node, nodes.BinExpr) and node.operator in _OPERATIONS:
            others = [nodes.Const(node.operator), node.right]
            return nodes.Filter(node.left, "exactly", others, [], None, None)
        if isinstance(node, nodes.Filter) and node.name in ("sum", "round"):
            node.name = f"exact_{node.name}"
        return node


def _exactly(left: Any, symbol: str, right: Any) -> Any:
    operate = _OPERATIONS[symbol]
    result = operate(left, right)
    if not (isinstance(result, float) and math.isfinite(result)):
        return result
    return float(operate(_as_written(left), _as_written(right)))


def _as_written(number: Any) -> Fraction:
    return Fraction(repr(float(as_number(number))))


def _exact_round(number: Any, precision: int = 0, method: str = "common") -> float:
    written = Decimal(repr(float(as_number(number))))
    scaled = written.scaleb(precision).to_integral_value(_ROUNDINGS[method])
    return float(scaled.scaleb(-precision))


@pass_environment
def _exact_sum(
    environment: Environment,
    items: Iterable[Any],
    attribute: str | int | None = None,
    start: Any = 0,
) -> Any:
    total = start
    for item in map(make_attrgetter(environment, attribute), items):
        total = _exactly(total, "+", item)
    return total


FILTERS: dict[str, Any] = {
    "exactly": _exactly,
    "exact_sum": _exact_sum,
    "exact_round": _exact_round,
}
