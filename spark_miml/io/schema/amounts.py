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
_AMOUNT = (
    rf"^(?P<opening>[-−+({_GAP}]*)(?P<before>{_UNIT})?(?P<sign>[-−+({_GAP}]*)"
    rf"(?P<digits>(?:[\d.,][\d.,'’{_GAP}]*)?\d|-)(?:[.,][-–])?"
    rf"(?P<closing>[-){_GAP}]*)(?P<after>{_UNIT})?(?P<end>[-){_GAP}]*)$"
)
_SYMBOLS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥", "￥": "¥", "円": "¥", "INR": "₹"}


@dataclass(frozen=True)
class Amounts:
    """How a column writes its amounts. `unit` is a currency, %, or empty."""

    unit: str
    numbers: Numbers

    def parse_column(self, cells: pa.Array) -> np.ndarray:
        """float64, with NaN for cells that are missing, text, or in another unit. 12% is 0.12."""
        encoded = pc.dictionary_encode(cells, null_encoding="encode")
        digits, units, is_negative = split_amounts(encoded.dictionary)
        values = self.numbers.parse_column(digits) * np.where(is_negative, -1, 1)
        fits = (units == self.unit) | ((units == "") & ((values == 0) | (self.unit != "%")))
        return np.where(fits, values / (100 if self.unit == "%" else 1), np.nan)[to_numpy(encoded.indices)]

    def fault(self, cell: str) -> str:
        [digits], [unit], _ = split_amounts(pa.array([cell]))
        if digits.is_valid and unit != self.unit and (unit or self.unit == "%"):
            return (
                f"holds {short_repr(cell)}, where the column is in {self.unit or 'plain numbers'}; convert"
                f" the amounts to one unit, or name the column in {option_name('text_cols')}"
            )
        return self.numbers.fault(digits.as_py() or cell)


def split_amounts(texts: pa.Array) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """For each text: its digits and marks (null if it is no amount), its unit, and whether it is negative."""
    found = pc.extract_regex(texts.cast(pa.string()), _AMOUNT)
    parts = dict(zip((field.name for field in found.type), found.flatten(), strict=True))

    def joined(*names: str) -> pa.Array:
        return pc.binary_join_element_wise(*map(parts.get, names), "").fill_null("")

    units = pc.dictionary_encode(pc.utf8_trim(joined("before", "after"), " ."))
    names = np.array([_SYMBOLS.get(unit, unit) for unit in units.dictionary.to_pylist()], object)
    is_negative = pc.match_substring_regex(joined("opening", "sign", "closing", "end"), "[-−(]")
    digits = pc.replace_substring(parts["digits"], "-", "0")  # an accountant's zero, as in `$ -`
    return digits, names[to_numpy(units.indices)], to_numpy(is_negative)
