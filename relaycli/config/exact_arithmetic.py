"""Arithmetic in a condition is done as on paper, so that 0.10 + 0.20 equals 0.30."""

import math
import operator
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

from jinja2 import Environment, nodes, pass_environment
from jinja2.filters import make_attrgetter
from jinja2.visitor import NodeTransformer

from relaycli.config.operands import as_number

_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


class ExactArithmetic(NodeTransformer):
    """Rewrites a template's operators and `sum` as the `FILTERS` here."""

    def visit(self, node: nodes.Node, *args: object, **kwargs: object) -> nodes.Node:
        node = self.generic_visit(node)
        if isinstance(node, nodes.BinExpr) and node.operator in _OPERATIONS:
            others = [nodes.Const(node.operator), node.right]
            return nodes.Filter(node.left, "exactly", others, [], None, None)
        if isinstance(node, nodes.Filter) and node.name == "sum":
            node.name = "exact_sum"
        return node


def _exactly(left: Any, symbol: str, right: Any) -> Any:
    operate = _OPERATIONS[symbol]
    result = operate(left, right)
    if not (isinstance(result, float) and math.isfinite(result)):
        return result
    return float(operate(_as_written(left), _as_written(right)))


def _as_written(number: Any) -> Decimal:
    return Decimal(repr(float(as_number(number))))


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


FILTERS: dict[str, Any] = {"exactly": _exactly, "exact_sum": _exact_sum}
