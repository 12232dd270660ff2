"""An .xlsx sheet as text, so that titles and gaps are handled as in CSV."""

import csv
import io
import warnings
import zipfile

from rayx.errors import InputError, describe, listing
from rayx.feedback import notice

_MOST_CELLS = 10**8


def workbook_text(content: bytes, name: str, most_bytes: int) -> str:
    """Of the visible sheet with the most filled cells. Formulas give the values that were saved."""
    from openpyxl import load_workbook

    try:
        if (
            sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist())
            > most_bytes
        ):
            raise InputError(f"{name} holds more than 1 GiB once unpacked, the limit for a table.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of styles and extensions that are not read.
            book = load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            sheets = {
                sheet.title: _text(sheet, name)
                for sheet in book.worksheets
                if sheet.sheet_state == "visible"
            }
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{name} is an archive, or a damaged workbook ({describe(error)}). Save the "
            "table as CSV."
        ) from None
    filled = [title for title, (cells, _) in sheets.items() if cells]
    best = max(filled, key=lambda title: sheets[title][0], default=None)
    if len(filled) > 1:
        notice(f"{name} has the sheets {listing(filled)}; the largest, {best}, is read.")
    return "" if best is None else sheets[best][1]


def _text(sheet: object, name: str) -> tuple[int, str]:
    text, filled, seen = io.StringIO(), 0, 0
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    sheet.reset_dimensions()  # type: ignore[attr-defined]
    for row in sheet.iter_rows(values_only=True):  # type: ignore[attr-defined]
        if (seen := seen + len(row) + 1) > _MOST_CELLS:
            raise InputError(
                f"{name} spans more than {_MOST_CELLS:,} cells, the limit for a workbook."
            )
        filled += sum(cell is not None for cell in row)
        writer.writerow(row)
    return filled, text.getvalue()
