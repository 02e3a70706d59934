import pytest

from distgnn.data import Demo, Interactions, describe, prepare
from distgnn.system.errors import UserError
from tests.data.graphs import PAIRS, pairs


def test_a_warning_is_shown_for_a_cached_graph_too(empty_cache):
    class Doubtful(Demo):
        def read(self, target_spec):
            raw = super().read(target_spec)
            raw.report.warn("Look at line 3.")
            return raw

    for _ in range(2):
        assert describe(prepare(Doubtful(), PAIRS), warnings=True).endswith("\nWarning: Look at line 3.")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_text_is_read_in_the_encoding_that_is_named(write, encoding):
    path = write("log.csv", "user,item\r\nZoë,café\r\n".encode(encoding))
    with pytest.raises(UserError, match=f"data.encoding={encoding}"):
        prepare(Interactions(path=path), PAIRS)
    assert pairs(prepare(Interactions(path=path, encoding=encoding), PAIRS)) == {("Zoë", "café")}
    with pytest.raises(UserError, match=r"short\.csv, line 3"):
        short = write("short.csv", "user,item\na,é\nb\n".encode(encoding))
        prepare(Interactions(path=short, encoding=encoding), PAIRS)
