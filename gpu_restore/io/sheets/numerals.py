"""Numbers as spreadsheets in any locale write them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from gpu_restore.errors import InputError

MISSING = frozenset(
    ["", "na", "n/a", "nan", "-nan", "<na>", "null", "none", "#n/a", "#nv", "#div/0!", "#num!"]
)
# What a spreadsheet shows for a formula that failed, in any language.
_ERROR = re.compile(
    r"#[\u00a1\u00bf]?[^\W\d][\w/. ]*[!?]"  # as #DIV/0!, #NAME? and #WERT!
    r"|#([^\W\d]/[^\W\d]|NV|YOK|HI.NYZIK|NEN._K_DISPOZICI|NEDOSTUPN.|GETTING_DATA)"  # as #N/A
    r"|#{3,}|(Err|Fehler) ?:\d{3}",  # a column that is too narrow; LibreOffice's own
    re.I,
)
_PLAIN = re.compile(r"[+-]?(?:(?:\d+([.,])?\d*|([.,])\d+)(?:e[+-]?\d+)?|inf|infinity)", re.I | re.A)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([., '\u2019])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d+)?", re.A)
_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}", re.A)  # 1,234: one and a bit, or a thousand?
_WHOLE = re.compile(r"-?\d{1,15}", re.A)
_CODE = re.compile(r"0\d|\d{16,}$")  # digits that a float would not keep


def is_missing(text: str) -> bool:
    return text.lower() in MISSING or is_error(text)


def is_error(text: str) -> bool:
    return bool(_ERROR.fullmatch(text))


def is_number(text: str) -> bool:
    text = _ascii(text)
    return bool(_PLAIN.fullmatch(text) or _GROUPED.fullmatch(text))


def _ascii(text: str) -> str:
    """Full-width digits, narrow spaces and typeset minus signs as their plain forms."""
    return text if text.isascii() else unicodedata.normalize("NFKC", text).replace("\u2212", "-")


@dataclass(frozen=True)
class Notation:
    """What a file's clear numbers say of its unclear ones."""

    decimal: frozenset[str]
    thousands: frozenset[str]

    @classmethod
    def of(cls, texts: Iterable[str], separator: str) -> "Notation":
        decimal: Counter[str] = Counter()
        thousands: Counter[str] = Counter()
        for text in map(_ascii, texts):
            if _EITHER.fullmatch(text):
                continue
            if match := _PLAIN.fullmatch(text):
                decimal[match[1] or match[2]] += 1
            elif match := _GROUPED.fullmatch(text):
                thousands[match[1]] += 1
                decimal[match[2]] += 1
        # A label such as "1,2" does not outvote a table full of measurements.
        noise = max(decimal["."], decimal[","]) / 10
        grouping = frozenset(m for m in ".," if thousands[m] > decimal[m] / 10)
        marks = frozenset(m for m in ".," if decimal[m] > noise)
        # Spreadsheets separate with semicolons only where the comma is the decimal mark.
        return cls(marks or frozenset("," if separator == ";" else ".") - grouping, grouping)

    def number(self, text: str) -> float:
        """NaN for a missing value. A ValueError says why the text is no number."""
        text = _ascii(text)
        if match := _EITHER.fullmatch(text):
            mark = match[1]
            if mark in self.thousands and mark not in self.decimal:
                return float(text.replace(mark, ""))
            if self.decimal != {mark} or mark in self.thousands:
                raise ValueError(
                    f"{text!r} could be {text.replace(mark, '')} or a decimal; "
                    f"write {text.replace(mark, '')} or {text}0"
                )
        if _PLAIN.fullmatch(text):
            return float(text.replace(",", "."))
        if match := _GROUPED.fullmatch(text):
            return float(text.replace(match[1], "").replace(",", "."))
        if is_missing(text):
            return np.nan
        raise ValueError(f"{text[:40]!r} is not a number; correct it or leave it blank")

    def numbers(self, texts: Sequence[str], place: Callable[[int], str]) -> np.ndarray:
        """`place(i)` says where `texts[i]` stands, for the refusal."""
        values = np.empty(len(texts))
        for i, text in enumerate(texts):
            try:
                values[i] = self.number(text)
            except ValueError as error:
                raise InputError(f"{place(i)}: {error}.") from None
        return values

    def typed(self, texts: Sequence[str]) -> np.ndarray | None:
        """A column's numbers, or None if it is text: labels, or codes such as 007."""
        if any(map(_CODE.match, texts)) or not any(texts):
            return None
        if all(map(_WHOLE.fullmatch, texts)):
            return np.array([int(text) for text in texts], np.int64)
        try:
            values = np.array([self.number(text) for text in texts])
        except ValueError:
            return None
        return None if np.isnan(values).all() else values
