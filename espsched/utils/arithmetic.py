"""Evaluate a user's arithmetic. The text becomes nested functions on floats, and is never run."""

import ast
import math
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from espsched.utils.errors import BadValue, did_you_mean, quoted

MAX_CHARACTERS = 4000
MAX_DEPTH = 150

_Term = Callable[[Sequence[float]], float]

_CONSTANTS = {"pi": math.pi, "e": math.e}
_OF_ONE = "sqrt exp expm1 log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh erf floor ceil"
# Each with the fewest and the most arguments that it takes.
_FUNCTIONS: dict[str, tuple[Callable[..., float], int, float]] = {
    **{name: (getattr(math, name), 1, 1) for name in _OF_ONE.split()},
    "abs": (abs, 1, 1),
    "int": (int, 1, 1),
    "round": (round, 1, 1),
    "log": (math.log, 1, 2),
    "pow": (math.pow, 2, 2),
    "min": (min, 2, math.inf),
    "max": (max, 2, math.inf),
}
_OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,  # ** could give a complex number.
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Not: operator.not_,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


class Arithmetic:
    """A checked expression, called with the values of its variables.

    >>> Arithmetic("max(x, 2) ** 2", ["x"])(3)
    9.0
    """

    def __init__(self, text: str, variables: Sequence[str]) -> None:
        if len(text) > MAX_CHARACTERS:
            raise BadValue(f"the expression is longer than {MAX_CHARACTERS} characters.")
        self.text, self.variables = " ".join(text.split()), variables
        self.names: set[str] = set()
        if "#" in text:
            raise BadValue(f"{quoted(text)} holds a '#', which would cut the expression short.")
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                tree = ast.parse(self.text, mode="eval")
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            reason = getattr(error, "msg", "it cannot be parsed")
            raise BadValue(f"{quoted(text)} is not an expression: {reason}.") from None
        self._term = self._compile(tree.body, 0)

    def __call__(self, *values: float) -> float:
        return float(self._term([float(value) for value in values]))

    def __reduce__(self) -> tuple[Any, ...]:
        return Arithmetic, (self.text, self.variables)

    def _compile(self, node: ast.expr, depth: int) -> _Term:
        if depth > MAX_DEPTH:
            raise BadValue(f"the expression is nested more than {MAX_DEPTH} deep.")

        def terms(*nodes: ast.expr) -> list[_Term]:
            return [self._compile(child, depth + 1) for child in nodes]

        match node:
            case ast.Constant(int() | float() as number) if abs(number) < 1e308:
                constant = float(number)
                return lambda values: constant
            case ast.Name(name):
                return self._variable(name)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _call(_OPERATORS[type(op)], terms(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return _call(_OPERATORS[type(op)], terms(left, right))
            case ast.Compare(left, ops, rights) if all(type(op) in _OPERATORS for op in ops):
                return _comparison([_OPERATORS[type(op)] for op in ops], terms(left, *rights))
            case ast.BoolOp(op, operands):
                return _short_circuit(isinstance(op, ast.Or), terms(*operands))
            case ast.IfExp(test, body, orelse):
                condition, then, otherwise = terms(test, body, orelse)
                return lambda values: then(values) if condition(values) else otherwise(values)
            case ast.Call(ast.Name(name), arguments, []):
                return _call(_function(name, len(arguments)), terms(*arguments))
            case ast.BinOp(op=ast.BitXor()):
                raise BadValue("write ** for a power, not ^.")
        part = ast.get_source_segment(self.text, node)
        raise BadValue(
            f"{quoted(part)} is not allowed: use numbers, {', '.join(self.variables)}, "
            "arithmetic, comparisons, `a if c else b` and math functions such as cos(x)."
        )

    def _variable(self, name: str) -> _Term:
        if name in _CONSTANTS:
            return lambda values: _CONSTANTS[name]
        if name not in self.variables:
            known = [*self.variables, *_CONSTANTS]
            raise BadValue(
                f"{quoted(name)} is not known.{did_you_mean(name, known)} "
                f"The names are {', '.join(known)}."
            )
        self.names.add(name)
        return operator.itemgetter(self.variables.index(name))


def _function(name: str, count: int) -> Callable[..., float]:
    if name not in _FUNCTIONS:
        raise BadValue(f"{quoted(name)} is not one of the functions: {', '.join(_FUNCTIONS)}.")
    function, fewest, most = _FUNCTIONS[name]
    if not fewest <= count <= most:
        needed = f"{fewest}{'' if most == fewest else ' or 2' if most == 2 else ' or more'}"
        raise BadValue(f"{name}() takes {needed} arguments, not {count}.")
    return function


def _call(function: Callable[..., float], terms: list[_Term]) -> _Term:
    if len(terms) == 2:
        left, right = terms
        return lambda values: float(function(left(values), right(values)))
    return lambda values: float(function(*[term(values) for term in terms]))


def _comparison(tests: list[Callable[..., float]], terms: list[_Term]) -> _Term:
    def compare(values: Sequence[float]) -> float:
        left = terms[0](values)
        for test, term in zip(tests, terms[1:], strict=True):
            if not test(left, left := term(values)):
                return 0.0
        return 1.0

    return compare


def _short_circuit(stop_at: bool, terms: list[_Term]) -> _Term:
    def evaluate(values: Sequence[float]) -> float:
        for term in terms:
            if bool(result := term(values)) == stop_at:
                break
        return result

    return evaluate
