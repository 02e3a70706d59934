"""What a reader asks of a table: values as SQL, and the checks that a row must pass."""

from dataclasses import dataclass, field

SKIP_HINT = "Mend it, or set data.skip_bad_rows=true."
BAD_ROW = "a bad row"  # the error with which a query stops at a fault


@dataclass(frozen=True)
class Check:
    """Rows where `condition` holds are left out for `reason`.

    A `fault` is an error unless bad rows are skipped. Its message shows the SQL `value`, and ends with `hint`.
    """

    condition: str
    reason: str
    fault: bool = True
    value: str = "NULL"
    hint: str = SKIP_HINT


@dataclass
class Selection:
    """Named SQL expressions over a table's columns, and the checks on them. The first check that holds counts."""

    values: dict[str, str] = field(default_factory=dict)
    checks: list[Check] = field(default_factory=list)
    keeps_empty_rows: bool = False

    def refuse(self, condition: str, reason: str, value: str = "NULL", hint: str = SKIP_HINT) -> None:
        self.checks.append(Check(condition, reason, True, value, hint))

    def leave_out(self, condition: str, reason: str) -> None:
        self.checks.append(Check(condition, reason, fault=False))

    def by_fate(self) -> dict[int, Check]:
        """All checks, numbered from 1. The first two are those of a row's shape."""
        empty = Check("false" if self.keeps_empty_rows else "blank", "are empty", fault=False)
        malformed = Check("broken IS NOT NULL AND NOT blank", "are malformed", value="broken")
        return dict(enumerate([empty, malformed, *self.checks], start=1))

    def query(self, scan: str, stop: bool) -> str:
        """SQL for the scan's rows with the values, and with `fate`: 0 for a row to keep, else the number of its check.

        With `stop`, the query fails at the first fault.
        """
        fates = " ".join(
            f"WHEN {check.condition} THEN {f'error({BAD_ROW!r})' if stop and check.fault else fate}"
            for fate, check in self.by_fate().items()
        )
        values = "".join(f", {sql} AS {name}" for name, sql in self.values.items())
        return f"SELECT *, CASE {fates} ELSE 0 END::INTEGER AS fate FROM (SELECT *{values} FROM ({scan}))"
