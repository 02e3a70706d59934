"""The keys of `data=database`."""

from dataclasses import dataclass
from typing import Any

from distgnn.data.database.layout import TableLayout
from distgnn.data.io.names import plain
from distgnn.data.source import require
from distgnn.data.tables.specs import WithExamples, duration_of, listed


@dataclass(frozen=True, kw_only=True)
class DatabaseKeys(WithExamples):
    path: str
    keys: dict[str, str | None] | None = None
    times: dict[str, str | None] | None = None
    label_delay: dict[str, float | str] | None = None
    features: str | list[str] | None = None
    names_example_columns = True

    def delay_of_labels(self, labels: list[str], delayed_types: list[str]) -> float:
        delays = [0.0]
        for name, given in (self.label_delay or {}).items():
            is_label = plain(name.rpartition(".")[2]) in map(plain, labels)
            require(
                is_label or any(plain(kind).endswith(plain(name)) for kind in delayed_types),
                f'data.label_delay names "{name}", which is neither a column of the database nor the examples\' label.',
            )
            delays += [duration_of(given, f"data.label_delay.{name}")[0]] * is_label
        return max(delays)

    def require_times_around(self, kinds: list[str], layout: dict[str, Any]) -> None:
        from distgnn.data.database.times import require_times_around

        require_times_around(kinds, {x: TableLayout.from_json(own) for x, own in layout.items()}, self.times or {})

    @property
    def ignored(self) -> set[str]:
        """The names in `data.ignore`, in lower case. A table of such a name is not even copied."""
        return {name.casefold() for name in listed(self.ignore)}
