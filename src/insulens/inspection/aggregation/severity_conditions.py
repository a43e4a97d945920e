"""The conditions in the cells of a severity file, such as `>=220`, `25%` or `coastal`."""

import operator
import re
from typing import NamedTuple

_OPERATORS = {
    **dict.fromkeys((">=", "≥"), operator.ge),
    **dict.fromkeys(("<=", "≤"), operator.le),
    **dict.fromkeys(("<>", "!="), operator.ne),
    ">": operator.gt,
    "<": operator.lt,
    "=": operator.eq,
}
_QUANTITY_PATTERN = re.compile(
    r"([-+]?\d+(?:[.,]\d+)?(?:[eE][-+]?\d+)?)(?:\s*/\s*([1-9]\d*))?\s*(%|[^\W\d]*)"
)


class Condition(NamedTuple):
    """A comparison with a number or, without regard to letter case, with a text."""

    symbol: str
    operand: float | str

    def matches_value(self, value: float | str | None) -> bool:
        """Return False for an unknown value, and for a text that is compared with a number."""
        if value is None or value == "":
            return False
        if isinstance(self.operand, str):
            value = str(value).strip().casefold()
        elif isinstance(value, str) and (value := parse_quantity(value)) is None:
            return False
        return bool(_OPERATORS[self.symbol](value, self.operand))


def parse_quantity(text: str) -> float | None:
    """Parse `220`, `220 kV`, `0,25`, `25%` or `1/4`. A unit is ignored."""
    if (match := _QUANTITY_PATTERN.fullmatch(text.strip())) is None:
        return None
    divisor = float(match[2] or 1) * (100 if match[3] == "%" else 1)
    return float(match[1].replace(",", ".")) / divisor


def parse_condition(text: str, default_symbol: str) -> Condition:
    """Parse a cell. `default_symbol` applies if it has no comparison operator.

    Raises:
        ValueError: An order comparison has an operand that is not a number.
    """
    symbol = next((symbol for symbol in _OPERATORS if text.startswith(symbol)), "")
    operand = text.removeprefix(symbol).strip()
    symbol, quantity = symbol or default_symbol, parse_quantity(operand)
    if quantity is None and _OPERATORS[symbol] not in (operator.eq, operator.ne):
        raise ValueError(f"{operand!r} is not a number")
    return Condition(symbol, operand.casefold() if quantity is None else quantity)
