"""An .xlsx sheet as text, so that titles and gaps are handled as in CSV."""

import io
import warnings
import zipfile

import pandas as pd

from rayx.core.errors import InputError, blaming, listing
from rayx.core.feedback import notice

_MOST_CELLS = 10**8


def workbook_text(content: bytes, name: str, most_bytes: int) -> str:
    """The fullest visible sheet, as text with tabs. Formulas give the values that were saved."""
    with (
        blaming(f"{name} is an archive, or a damaged workbook", "Save the table as CSV."),
        warnings.catch_warnings(action="ignore"),  # Of styles and extensions that are not read.
    ):
        packed = zipfile.ZipFile(io.BytesIO(content))
        if sum(part.file_size for part in packed.infolist()) > most_bytes:
            raise InputError(f"{name} holds more than 1 GiB once unpacked, the limit for a table.")
        file = pd.ExcelFile(io.BytesIO(content), "openpyxl")
        visible = [sheet for sheet in file.book.worksheets if sheet.sheet_state == "visible"]
        if any((sheet.max_row or 0) * (sheet.max_column or 0) > _MOST_CELLS for sheet in visible):
            raise InputError(f"{name} spans more than {_MOST_CELLS:,} cells, the limit.")
        titles = [sheet.title for sheet in visible]
        sheets = pd.read_excel(file, titles, header=None, dtype=object, na_filter=False)
    filled = {title: sheet.ne("").to_numpy().sum() for title, sheet in sheets.items() if sheet.size}
    best = max(filled, key=filled.__getitem__, default=None)
    if len(filled) > 1:
        notice(f"{name} has the sheets {listing(filled)}; the largest, {best}, is read.")
    return sheets[best].to_csv(sep="\t", header=False, index=False) if filled else ""
