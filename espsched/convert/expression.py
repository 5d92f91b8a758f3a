"""Write the text of a `formula` with Python's own operators.

Nothing is computed here: `1 - n / 10` builds the text "1 - n / 10". The order of operations is
kept, because it decides on which side of a `floor` a value falls.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import TypeAlias

_Operator: TypeAlias = Callable[["Expression", "Term"], "Term"]


def _node(term: Term) -> ast.expr:
    if isinstance(term, Expression):
        return term.node
    if term < 0:
        return ast.UnaryOp(ast.USub(), _node(-term))
    return ast.Constant(int(term) if term % 1 == 0 and term < 1e15 else float(term))


def _is(term: Term, number: int) -> bool:
    return not isinstance(term, Expression) and term == number


def _combined(left: Term, operator: type[ast.operator], right: Term) -> Term:
    """Return `left OPERATOR right`, without adding 0 or multiplying by 1."""
    neutral = {ast.Add: 0, ast.Sub: 0, ast.Mult: 1, ast.Div: 1, ast.Pow: 1}.get(operator)
    if neutral is not None and _is(right, neutral):
        return left
    if neutral is not None and operator in (ast.Add, ast.Mult) and _is(left, neutral):
        return right
    if operator is ast.Mult and (_is(left, 0) or _is(right, 0)):
        return 0
    if operator is ast.Pow and _is(left, 1):
        return 1
    if operator in (ast.Add, ast.Sub) and not isinstance(right, Expression):
        return _shifted(_node(left), right if operator is ast.Add else -right)
    return Expression(ast.BinOp(_node(left), operator(), _node(right)))


def _shifted(node: ast.expr, shift: float) -> Expression:
    """Return `node + shift`, as `n - 3` rather than `n - 1 + -2`."""
    match node:
        case ast.BinOp(ast.Name() as name, ast.Add() | ast.Sub() as sign, ast.Constant(int(by))):
            node, shift = name, shift + (by if isinstance(sign, ast.Add) else -by)
    if shift == 0:
        return Expression(node)
    return Expression(ast.BinOp(node, ast.Add() if shift > 0 else ast.Sub(), _node(abs(shift))))


def _arithmetic(operator: type[ast.operator]) -> _Operator:
    return lambda self, other: _combined(self, operator, other)


def _reflected(operator: type[ast.operator]) -> _Operator:
    return lambda self, other: _combined(other, operator, self)


def _comparison(operator: type[ast.cmpop]) -> _Operator:
    return lambda self, other: Expression(ast.Compare(self.node, [operator()], [_node(other)]))


class Expression:
    def __init__(self, node: ast.expr) -> None:
        self.node = node

    def __bool__(self) -> bool:
        raise TypeError("an expression has no truth value yet; use where()")

    __add__, __radd__ = _arithmetic(ast.Add), _reflected(ast.Add)
    __sub__, __rsub__ = _arithmetic(ast.Sub), _reflected(ast.Sub)
    __mul__, __rmul__ = _arithmetic(ast.Mult), _reflected(ast.Mult)
    __truediv__, __rtruediv__ = _arithmetic(ast.Div), _reflected(ast.Div)
    __floordiv__, __rfloordiv__ = _arithmetic(ast.FloorDiv), _reflected(ast.FloorDiv)
    __mod__, __rmod__ = _arithmetic(ast.Mod), _reflected(ast.Mod)
    __pow__, __rpow__ = _arithmetic(ast.Pow), _reflected(ast.Pow)
    __lt__, __le__ = _comparison(ast.Lt), _comparison(ast.LtE)
    __gt__, __ge__ = _comparison(ast.Gt), _comparison(ast.GtE)


Term: TypeAlias = Expression | float

n: Term = Expression(ast.Name("n"))
epoch: Term = Expression(ast.Name("epoch"))
pi: Term = Expression(ast.Name("pi"))


def literal(number: float) -> Term:
    """Return a number that stays as written: `1 - literal(1.1)` is not -0.10000000000000009."""
    return Expression(_node(number))


def call(function: str, *arguments: Term) -> Term:
    return Expression(ast.Call(ast.Name(function), [_node(term) for term in arguments], []))


def where(condition: Term, then: Term, otherwise: Term) -> Term:
    if not isinstance(condition, Expression):
        return then if condition else otherwise
    if text_of(then) == text_of(otherwise):
        return then
    return Expression(ast.IfExp(condition.node, _node(then), _node(otherwise)))


def text_of(term: Term) -> str:
    return ast.unparse(_node(term))
