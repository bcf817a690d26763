"""The sandboxed Jinja environment, and static analysis of templates."""

import marshal
import pickle
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from itertools import pairwise
from typing import TYPE_CHECKING

from jinja2 import StrictUndefined, Template, TemplateSyntaxError, meta, nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from relaycli.config import exact_arithmetic
from relaycli.config.operand_filters import teach_operands
from relaycli.config.operands import CellError
from relaycli.core.plumbing.jsontext import as_text
from relaycli.core.plumbing.limits import (
    MAX_EVALUATION_MEMORY_BYTES,
    MAX_EVALUATION_SECONDS,
    MAX_INPUT_BYTES,
    in_mib,
)
from relaycli.core.plumbing.quantity import plain
from relaycli.core.verdicts import materialised, passes

if TYPE_CHECKING:
    from relaycli.core.plumbing.worker import Worker

# With only these, a template can neither loop nor make a value much larger.
_CHEAP_NODES = (
    *(nodes.Output, nodes.TemplateData, nodes.Name, nodes.Const, nodes.Getattr, nodes.Getitem),
    *(nodes.If, nodes.CondExpr, nodes.Not, nodes.And, nodes.Or, nodes.Compare, nodes.Operand),
)
_CHEAP_FILTERS = ("default", "lower", "upper", "trim", "length", "defined", "undefined", "none")
_MAX_CHEAP_NODES = 200
_LITERAL = "\0"
_TOO_LONG = f"its text is past the limit of {in_mib(MAX_INPUT_BYTES)}"


def _finalize(value: object) -> object:
    """Render null, booleans, lists and objects as JSON, not as Python."""
    return as_text(value) if value is None or isinstance(value, bool | list | dict) else value


def _truth_value(value: object) -> object:
    """Evaluate an uncalled method or a lazy iterator, which Jinja would always take as true."""
    if value and isinstance(value, Iterator):
        items = list(value)
        return items if passes(items) else []
    return value and materialised(value)


_ENVIRONMENT = ImmutableSandboxedEnvironment(
    undefined=StrictUndefined, keep_trailing_newline=True, finalize=_finalize
)
# Otherwise a missing variable named `range` or `namespace` would go unnoticed.
_ENVIRONMENT.globals.clear()
_ENVIRONMENT.filters["settled"] = _truth_value
_ENVIRONMENT.filters.update(exact_arithmetic.FILTERS)
teach_operands(_ENVIRONMENT)


class _WithoutLiterals(NodeTransformer):
    """Replaces literals with a name, so that Jinja never constant-folds a `9**(9**9)`."""

    def visit(self, node: nodes.Node, *args: object, **kwargs: object) -> nodes.Node:
        is_empty = isinstance(node, nodes.List | nodes.Dict | nodes.Tuple) and not node.items
        if is_empty or isinstance(node, nodes.Const):
            return nodes.Name(_LITERAL, "load", lineno=node.lineno, environment=_ENVIRONMENT)
        return self.generic_visit(node)


def undeclared_names(template: str) -> frozenset[str]:
    """Return the variables that a template reads. Nothing in it is evaluated."""
    try:
        tree = _ENVIRONMENT.parse(template)
        _WithoutLiterals().visit(tree)
        return frozenset(meta.find_undeclared_variables(tree) - {_LITERAL})
    except (TemplateSyntaxError, RecursionError) as error:
        cause = str(getattr(error, "message", error)).rstrip(".")
        advice = "Put literal braces inside {% raw %}…{% endraw %}."
        advice = "To compare, write ==." if cause.endswith("got '='") else advice
        raise ValueError(f"the template is malformed: {cause}. {advice}") from None


def fields_read(template: str) -> set[tuple[str, str]]:
    """Return each variable with a field that is taken of it, as in `kind.label`."""
    found = set()
    for node in _with_keys_first(_ENVIRONMENT.parse(template)).find_all(nodes.Getitem):
        match node:
            case nodes.Getitem(node=nodes.Name(name=name), arg=nodes.Const(value=str(field))):
                found.add((name, field))
    return found


def compared_values(template: str) -> list[tuple[str, str | None, object]]:
    """Return each variable, and any field of it, with a constant that it is compared with."""
    found: list[tuple[str, str | None, object]] = []
    for node in _with_keys_first(_ENVIRONMENT.parse(template)).find_all(nodes.Compare):
        for left, right in pairwise([node.expr, *(operand.expr for operand in node.ops)]):
            is_reversed = isinstance(left, nodes.Const) and node.ops[0].op not in ("in", "notin")
            subject, other = (right, left) if is_reversed else (left, right)
            if isinstance(other, nodes.List | nodes.Tuple):
                given = other.items
            else:  # After `in`, a text is something to search.
                given = [] if node.ops[0].op in ("in", "notin") else [other]
            values = [each.value for each in given if isinstance(each, nodes.Const)]
            match subject:
                case nodes.Name(name=name):
                    found += [(name, None, value) for value in values]
                case nodes.Getitem(node=nodes.Name(name=name), arg=nodes.Const(value=str(field))):
                    found += [(name, field, value) for value in values]
    return found


def conjuncts(condition: str) -> list[str]:
    """Split a condition's expression at each outermost `and`. All the parts must hold."""
    parts, depth = [""], 0
    for _, kind, text in list(_ENVIRONMENT.lex(f"{{{{ {condition} }}}}"))[1:-1]:
        if kind == "operator" and text in ("(", "[", "{"):
            depth += 1
        elif kind == "operator" and text in (")", "]", "}"):
            depth -= 1
        is_keyword = kind == "name" and depth == 0
        if is_keyword and text in ("or", "if"):
            return [condition]
        if is_keyword and text == "and":
            parts.append("")
        else:
            parts[-1] += text
    return parts


def tested_names(template: str) -> set[str]:
    """Return the variables that a template tests for truth, and so can do without."""
    asking = _ENVIRONMENT.parse(template).find_all((nodes.If, nodes.CondExpr, nodes.Or))
    tests = [getattr(node, "left" if isinstance(node, nodes.Or) else "test") for node in asking]
    return {name.name for test in tests for name in nodes.Output([test]).find_all(nodes.Name)}


class _KeysFirst(NodeTransformer):
    """Rewrites `a.items` as `a['items']` unless it is called, so a key wins over a method."""

    def visit_Call(self, node: nodes.Call) -> nodes.Node:  # noqa: N802
        method = node.node
        visited = self.generic_visit(node)
        if isinstance(method, nodes.Getattr):
            node.node = method
        return visited

    def visit_Getattr(self, node: nodes.Getattr) -> nodes.Node:  # noqa: N802
        self.generic_visit(node)
        return nodes.Getitem(node.node, nodes.Const(node.attr), "load", lineno=node.lineno)


def _with_keys_first(tree: nodes.Template) -> nodes.Template:
    _KeysFirst().visit(tree)
    tree.set_environment(_ENVIRONMENT)
    return tree


@lru_cache(maxsize=64)
def is_cheap(template: str) -> bool:
    """Whether a template is too simple to take much time or memory."""
    found = list(_ENVIRONMENT.parse(template).find_all(nodes.Node))
    return len(found) <= _MAX_CHEAP_NODES and all(
        node.name in _CHEAP_FILTERS
        if isinstance(node, nodes.Filter | nodes.Test)
        else isinstance(node, _CHEAP_NODES)
        for node in found
    )


@lru_cache(maxsize=64)
def _compiled(template: str, is_condition: bool) -> Template:
    tree = _with_keys_first(_ENVIRONMENT.parse(template))
    if is_condition:
        exact_arithmetic.ExactArithmetic().visit(tree)
        tree = _with_truth_filter(tree)
    return _ENVIRONMENT.from_string(tree)


def _with_truth_filter(tree: nodes.Template) -> nodes.Template:
    """Pass each value that is tested for truth through `_truth_value`."""
    for node in list(tree.find_all((nodes.Not, nodes.And, nodes.Or, nodes.CondExpr))):
        for name in {"node", "left", "right", "test"}.intersection(node.fields):
            setattr(node, name, nodes.Filter(getattr(node, name), "settled", [], [], None, None))
    tree.set_lineno(1).set_environment(_ENVIRONMENT)
    return tree


def render(template: str, values: Mapping[str, object], is_condition: bool = False) -> str:
    """Render a template in this process, with no time limit. Only added text is size-limited.

    A condition returns a `CellError` as its message, since a worker keeps no error's class.
    """
    given = sum(len(v) for v in values.values() if isinstance(v, str))
    pieces, room = [], MAX_INPUT_BYTES + min(given, MAX_INPUT_BYTES)
    try:
        for piece in _compiled(template, is_condition).generate(values):
            pieces.append(piece)
            room -= len(piece)
            if room < 0:
                raise OverflowError(_TOO_LONG)
    except CellError as error:
        return str(error)
    return "".join(pieces)


def render_in_subprocess(
    template: str, values: Mapping[str, object], is_condition: bool = False
) -> str:
    """Like `render`, but in a worker process with limits on time and memory."""
    from relaycli.core.plumbing.worker import OutOfMemoryError

    try:
        marshal.dumps(plain(dict(values)))
    except ValueError:  # A Python caller's own objects cannot leave the process.
        return render(template, values, is_condition)
    try:
        return _worker().call(_render_pickled, template, pickle.dumps(dict(values)), is_condition)
    except OutOfMemoryError:
        raise OverflowError(_TOO_LONG) from None


def _render_pickled(template: str, values: bytes, is_condition: bool) -> str:
    """Runs in the worker. The values are pickled so that numbers keep their units."""
    return render(template, pickle.loads(values), is_condition)


@cache
def _worker() -> "Worker":
    from relaycli.core.plumbing.worker import Worker

    return Worker(cpu_seconds=MAX_EVALUATION_SECONDS, memory_bytes=MAX_EVALUATION_MEMORY_BYTES)
