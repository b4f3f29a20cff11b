"""AMD's own formula for a derived counter, worked out for one interval.

The SDK would work it out from the totals since the start, which turns a ratio into an ever flatter mean.
"""

import ast
import math
import operator
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gpuprof_nb._backends.amd.counting.sdk import Counter

# By hardware counter: how far each of its instances rose.
Rises = Mapping[str, Sequence[float]]
_Term = Callable[[Rises], float]

_REDUCTIONS: dict[str, Callable[[Sequence[float]], float]] = {
    "sum": sum,
    "max": max,
    "min": min,
    "avr": fmean,
}
_OPERATORS: dict[type[ast.operator], Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda above, below: above / below if below else math.nan,
}


class UnknownFormulaError(Exception):
    pass


class Formula:
    def __init__(self, name: str, counters: "Mapping[str, Counter]", constants: Mapping[str, int]) -> None:
        self._counters, self._constants = counters, constants
        self.needs: set[str] = set()
        try:
            self.evaluate = self._named(name)
        except (SyntaxError, RecursionError) as error:
            raise UnknownFormulaError(counters[name].expression) from error
        if not self.needs:
            raise UnknownFormulaError(counters[name].expression)

    def _named(self, name: str, reduction: str | None = None) -> _Term:
        if name in self._constants:
            return lambda _: self._constants[name]
        counter = self._counters.get(name)
        if counter is not None and counter.expression and reduction is None:
            return self._term(ast.parse(counter.expression.strip(), mode="eval").body)
        if counter is None or counter.expression or not counter.block:
            raise UnknownFormulaError(name)
        # Older releases leave the reduction out. Each die has a GRBM that counts the same cycles.
        reduce = _REDUCTIONS[reduction or ("max" if counter.block == "GRBM" else "sum")]
        self.needs.add(name)
        return lambda rises: reduce(rises[name]) if name in rises else math.nan

    def _term(self, node: ast.expr) -> _Term:
        match node:
            case ast.Constant(int() | float() as number):
                return lambda _: number
            case ast.Name(name):
                return self._named(name)
            case ast.Call(ast.Name("reduce"), [ast.Name(name), ast.Name(how)]) if how in _REDUCTIONS:
                return self._named(name, how)
            case ast.BinOp(left, sign, right) if type(sign) in _OPERATORS:
                apply, first, second = _OPERATORS[type(sign)], self._term(left), self._term(right)
                return lambda rises: apply(first(rises), second(rises))
        raise UnknownFormulaError(ast.unparse(node))
