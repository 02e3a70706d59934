"""Copying a sheet of an Excel or OpenDocument workbook to CSV, whose title and header are then found as usual."""

import csv
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from distgnn.data.io.dialect import Reading
from distgnn.system.errors import UserError

_EXACT = 1e15  # a spreadsheet keeps 15 digits


def write_csv(path: Path, copy: Path, reading: Reading) -> int:
    """Write the sheet so that its row n is line n. Returns the number of columns."""
    try:
        with path.open("rb") as file:
            sheet = _sheet(CalamineWorkbook.from_filelike(file), path, "nodes" if reading.of_nodes else "edges")
    except CalamineError as error:
        raise UserError(f'{path} cannot be read as a workbook: {error}. Save the sheet as "CSV UTF-8".') from error
    with copy.open("w", encoding="utf-8", newline="") as text:
        text.write("\n" * sheet.start[0])
        rows = ([_text(cell, reading) for cell in row] for row in sheet.to_python())
        if sheet.width == 1:  # a list of ids, or lines of CSV that the spreadsheet did not split
            text.writelines(row[0] + "\n" for row in rows)
        else:
            csv.writer(text, lineterminator="\n").writerows(rows)
    return sheet.width


def _sheet(workbook: CalamineWorkbook, path: Path, name: str) -> Any:
    """The only visible sheet that has cells, or else the one called `name`."""
    visible = [
        workbook.get_sheet_by_name(each.name)
        for each in workbook.sheets_metadata
        if each.visible == SheetVisibleEnum.Visible and each.typ == SheetTypeEnum.WorkSheet
    ]
    filled = [sheet for sheet in visible if sheet.height]
    if not filled:
        raise UserError(f"{path} has no rows.")
    fitting = filled if len(filled) == 1 else [sheet for sheet in filled if sheet.name.strip().lower() == name]
    if not fitting:
        names = ", ".join(f'"{sheet.name}"' for sheet in filled)
        raise UserError(f'{path} has the sheets {names}. Call the one to read "{name}", or hide the others.')
    return fitting[0]


def _text(cell: object, reading: Reading) -> str:
    """A whole number has no `.0`, since it may be an id. One that has lost digits shows it by its exponent."""
    if not isinstance(cell, float):
        return str(cell)
    number = f"{cell:.14E}" if abs(cell) >= _EXACT else repr(cell).removesuffix(".0")
    return number.replace(".", ",") if reading.decimal == "comma" else number
