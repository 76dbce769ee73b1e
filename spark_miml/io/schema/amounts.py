"""Numbers that carry a unit or an accountant's sign: `-$1,207.15`, `1.207,15 EUR`, `(4.50)`, `12%`."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from spark_miml.io.arrow import to_numpy
from spark_miml.io.schema.cells import Numbers
from spark_miml.io.schema.options import option_name, short_repr

_CURRENCY_CODES = (
    "AED ARS AUD BDT BGN BHD BRL CAD CHF CLP CNY COP CZK DKK DZD EGP ETB EUR GBP GHS HKD HRK HUF IDR ILS INR"
    " ISK JOD JPY KES KRW KWD KZT LKR MAD MXN MYR NGN NOK NZD OMR PEN PHP PKR PLN QAR RMB RON RSD RUB SAR SEK"
    " SGD THB TND TRY TWD TZS UAH UGX USD UYU VND XAF XOF ZAR"
)
_CURRENCY_WORDS = "kr Kr zł Kč Ft Fr SFr Rs Rp RM TL lei лв руб грн 円 元 원"
_UNIT = "|".join(
    [
        r"[A-Z]{0,3}\p{Sc}",
        "%",
        "R ",
        *_CURRENCY_CODES.split(),
        *(rf"{word}\.?" for word in _CURRENCY_WORDS.split()),
    ]
)
_GAP = " \xa0\u202f"
_DIGITS = rf"\d([\d.,'’{_GAP}]*\d)?"
# An amount whose digits are replaced by one 0. A dash in their place is an accountant's zero, as in `$ -`.
_SHAPE = (
    rf"^[-−+({_GAP}]*(?P<before>{_UNIT})?[-−+({_GAP}]*(?:(?P<point>[.,]?)0(?:[.,][-–])?|-)"
    rf"[-){_GAP}]*(?P<after>{_UNIT})?[-){_GAP}]*$"
)
_SYMBOLS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "￥": "¥", "円": "¥", "INR": "₹"}


@dataclass(frozen=True)
class Amounts:
    """How a column writes its amounts. `unit` is a currency, %, or empty."""

    unit: str
    numbers: Numbers

    def parse_column(self, cells: pa.Array) -> np.ndarray:
        """float64, with NaN for cells that are missing, text, or in another unit. 12% is 0.12."""
        digits, units, is_negative = split_amounts(cells)
        values = self.numbers.parse_column(digits) * np.where(is_negative, -1, 1)
        fits = to_numpy(pc.equal(units, self.unit))
        fits |= to_numpy(pc.equal(units, "")) & ((values == 0) | (self.unit != "%"))
        return np.where(fits, values / (100 if self.unit == "%" else 1), np.nan)

    def fault(self, cell: str) -> str:
        [digits], [unit] = (part.to_pylist() for part in split_amounts(pa.array([cell]))[:2])
        if digits and unit != self.unit and (unit or self.unit == "%"):
            return (
                f"holds {short_repr(cell)}, where the column is in {self.unit or 'plain numbers'}; convert"
                f" the amounts to one unit, or name the column in {option_name('text_cols')}"
            )
        return self.numbers.fault(digits or cell)


def split_amounts(texts: pa.Array) -> tuple[pa.Array, pa.Array, np.ndarray]:
    """For each text: its digits and marks (null if it is no amount), its unit, and whether it is negative.

    A column has few shapes, so the long pattern runs on those and not on every cell.
    """
    texts = texts.cast(pa.string()).fill_null("")
    encoded = pc.dictionary_encode(pc.replace_substring_regex(texts, _DIGITS, "0"))
    shapes, codes = encoded.dictionary, encoded.indices
    found = pc.extract_regex(shapes, _SHAPE)
    before, point, after = found.flatten()
    units = pc.utf8_trim(pc.binary_join_element_wise(before, after, ""), " .").fill_null("").to_pylist()
    around = {*"".join(shapes.filter(found.is_valid()).to_pylist())} - {"0"}
    digits = pc.utf8_lpad(pc.utf8_trim(texts, "".join(around)), 1, "0")
    return (
        pc.binary_join_element_wise(point.take(codes), digits, ""),
        pa.array([_SYMBOLS.get(unit, unit) for unit in units], pa.string()).take(codes),
        to_numpy(pc.match_substring_regex(shapes, "[-−(].*0|0[^.,]*-").take(codes)),
    )
