"""Evaluate the setting `metric_weight`: a column, or an arithmetic expression of columns.

The expression is parsed and interpreted here. It is never executed as Python.
"""

import ast
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS = {"abs": np.abs, "sqrt": np.sqrt, "exp": np.exp, "log": np.log, "log1p": np.log1p}
_SYNTAX_ADVICE = (
    f"Use columns, numbers, + - * / **, comparisons and {', '.join(_FUNCTIONS)}, and put a column "
    "name with spaces in backticks."
)


def evaluate_weights(expression: str, table: pd.DataFrame, description: str) -> np.ndarray:
    """Compute each row's weight, or raise ValueError unless the weights are valid.

    Parameters
    ----------
    expression : str
    table : DataFrame of shape (n_rows, n_columns)
    description : str
        Names `table` in an error message.

    Returns
    -------
    ndarray of shape (n_rows,)

    Examples
    --------
    >>> evaluate_weights("1 + 4 * IsHoliday", pd.DataFrame({"IsHoliday": [True, False]}), "")
    array([5., 1.])
    """
    prefix = f"metric_weight = {expression!r} in competition.toml"
    source = f"`{expression}`" if expression in table else expression.strip()
    source = re.sub(r"`([^`]*)`", lambda match: f"column({match[1]!r})", source)
    try:
        with np.errstate(all="ignore"):
            values = _evaluate_number(ast.parse(source, mode="eval").body, table)
    except (SyntaxError, RecursionError, OverflowError):
        raise ValueError(f"{prefix} is not a supported expression. {_SYNTAX_ADVICE}") from None
    except KeyError as error:
        raise ValueError(f"{prefix} uses {error}, but {description} has no such column.") from None
    except TypeError as error:
        raise ValueError(
            f"{prefix} uses {error} as a number, but it is not numeric in {description}. Compare "
            "it with a value, as in (kind == 'holiday')."
        ) from None
    weights = np.full(len(table), values)
    if len(rows := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        raise ValueError(
            f"{prefix} is {weights[rows[0]]} in row {rows[0] + 1} of {description}. Change it so "
            "that every weight is finite and non-negative."
        )
    if not weights.any():
        raise ValueError(f"{prefix} is 0 in every row of {description}. Correct the expression.")
    return weights


def _evaluate_number(node: ast.expr, table: pd.DataFrame) -> Any:
    """Return a float or an array of floats. Raise TypeError for text or dates."""
    values = _evaluate_node(node, table)
    if isinstance(values, str | pd.Series):
        raise TypeError(repr(values if isinstance(values, str) else values.name))
    return values


def _evaluate_node(node: ast.expr, table: pd.DataFrame) -> Any:
    """Return floats, a string or a non-numeric Series. Raise SyntaxError for any other syntax."""
    match node:
        case ast.Constant(str() as text):
            return text
        case ast.Constant(int() | float() as number):
            return np.float64(number)
        case ast.Name(name) | ast.Call(ast.Name("column"), [ast.Constant(str() as name)], []):
            column = table[name]
            if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype == object:
                column = column.astype(object).infer_objects()
            return (
                column.to_numpy(float, na_value=np.nan) if column.dtype.kind in "biuf" else column
            )
        case ast.UnaryOp(ast.USub(), operand):
            return -_evaluate_number(operand, table)
        case ast.Call(ast.Name(name), [argument], []) if name in _FUNCTIONS:
            return _FUNCTIONS[name](_evaluate_number(argument, table))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](*(_evaluate_number(side, table) for side in (left, right)))
        case ast.Compare(left, [comparison], [right]) if type(comparison) in _OPERATORS:
            operands = [_evaluate_node(side, table) for side in (left, right)]
            if not all(isinstance(operand, str | pd.Series) for operand in operands):
                operands = [_evaluate_number(side, table) for side in (left, right)]
            result = np.ravel(_OPERATORS[type(comparison)](*operands))
            return pd.Series(result).to_numpy(float, na_value=0)
    raise SyntaxError
