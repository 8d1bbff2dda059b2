"""Operations on `Lanes` for a polynomial that is known when a loop is compiled.

Its variables are the rows of a block. `c.monomials` holds, for each monomial, the rows that it
multiplies, in rising order. All have the same degree.
"""

import collections
import functools
from typing import Any

from fastkde._backends.cpu.lanes import sum_of_products
from fastkde._backends.cpu.lowering import Argument, Call, Vector, primitive

_Term = tuple[tuple[int, ...], Vector]  # a monomial and its coefficient


@primitive(lambda c, variables: variables.like(rows=len(c.values["monomials"])))
def monomials_of(call: Call, c: Argument, variables: Argument) -> list[Vector]:
    """A row for each monomial."""
    rows = variables.rows()
    one = call.result.vector([1.0] * call.result.width)
    return [
        functools.reduce(call.builder.fmul, [rows[row] for row in monomial], one)
        for monomial in c.kind.values["monomials"]
    ]


@primitive(lambda c, variables, coefficients: variables.like(rows=1))
def polynomial_of(
    call: Call, c: Argument, variables: Argument, coefficients: Argument
) -> list[Vector]:
    """`dot_rows(monomials_of(c, variables), coefficients)`, in about one operation for each."""
    terms = list(zip(c.kind.values["monomials"], coefficients.rows(), strict=True))
    return [_by_horners_rule(call.builder, variables.rows(), terms)]


def _by_horners_rule(builder: Any, variables: list[Vector], terms: list[_Term]) -> Vector:
    cofactors = collections.defaultdict(list)
    for monomial, coefficient in terms:
        if not monomial:
            return coefficient
        cofactors[monomial[0]].append((monomial[1:], coefficient))
    # From the last variable: where that is the constant 1, the first product costs nothing.
    products = [
        (variables[row], _by_horners_rule(builder, variables, cofactor))
        for row, cofactor in reversed(cofactors.items())
    ]
    return sum_of_products(builder, products)
