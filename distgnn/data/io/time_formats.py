"""The values of `data.time_format` that read a column of dates, for the advice in an error."""

from distgnn.data.io.database import literal
from distgnn.data.io.names import override
from distgnn.data.io.table import Selection, Table

CLOCKS = ["", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p"]
_ORDERS = {
    "day first": ("%d", "%m", "{year}"),
    "month first": ("%m", "%d", "{year}"),
    "year first": ("{year}", "%m", "%d"),
    "day, month's name": ("%d", "%b", "{year}"),
}


def advise_format(table: Table, cell: str, example: str, year: str) -> str | None:
    """A sentence with the formats that read the most cells. `cell` is their SQL, and `year` is %y or %Y."""
    orders = {name: order for name, order in _ORDERS.items() if year == "%y" or name != "year first"}
    meanings = {
        mark.join(order).format(year=year) + clock: name
        for name, order in orders.items()
        for mark in ("/", "-", ".", ". ", " ")
        for clock in (*CLOCKS, *(f",{clock}" for clock in CLOCKS[1:]))
    }
    tries = ", ".join(f"try_strptime({literal(example)}, {literal(form)}) IS NOT NULL" for form in meanings)
    forms = [form for form, fits in zip(meanings, table.database.rows(f"SELECT {tries}")[0], strict=True) if fits]
    if not forms:
        return None
    counts = ", ".join(f"count(try_strptime({cell}, {literal(form)}))" for form in forms)
    read = table.run(Selection(), lambda query: table.database.rows(f"SELECT {counts} FROM ({query})"))[0]
    best = {meanings[form]: form for form, count in reversed(list(zip(forms, read, strict=True))) if count == max(read)}
    choices = [f"{override('data.time_format', best[name])} ({name})" for name in orders if name in best]
    return f"Set {' or '.join(choices)}."
