"""Files as users save them give the clean file's graph, or an error that names the cause."""

import gzip
import json
import re
import shlex
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from distgnn.data import Interactions, Tables, describe, prepare, read_ids, stage
from distgnn.system.errors import UserError
from tests.data.graphs import PAIRS, ids, messages, pairs, stored_for

START = datetime(2024, 1, 3, 15, 4, 5, tzinfo=UTC)
ROWS = [(f"u{n % 7}", f"i{n % 11}", 1 + n % 8 / 2, START + timedelta(days=n * 17 % 60)) for n in range(60)]
HEADER = ("user_id", "item_id", "rating", "timestamp")


def text(separator=",", header=HEADER, time="%Y-%m-%d %H:%M:%S", cell=str, end="\n", rows=ROWS):
    lines = [(*row[:3], row[3].strftime(time) if time else int(row[3].timestamp())) for row in rows]
    return "".join(separator.join(map(cell, line)) + end for line in [header] * bool(header) + lines)


def timed(path, **keys):
    return stored_for(Interactions(path=path, split="time", min_rating=1.5, **keys))


def whole(path, **keys):
    return prepare(Interactions(path=path, val_fraction=0, test_fraction=0, **keys), PAIRS)


FORMS = {
    "byte-order mark and CRLF": "\ufeff" + text(end="\r\n"),
    "mixed line ends": text(rows=ROWS[:20], end="\r\n") + text(header=None, rows=ROWS[20:]),
    "all quoted": text(cell='"{}"'.format),
    "rows about the export": "Source,shop,,\nDate,2024-03-01,,\n" + text(),
    "a column of a|b|c": text(header=(*HEADER[:3], "timestamp,tags"), time="%Y-%m-%d,a|b|c|d|e|f|g"),
    "semicolons and decimal commas": text(";", cell=lambda cell: str(cell).replace(".", ",")),
    "tabs without a header": text("\t", header=None, time=None),
    "pipes": text("|"),
    "aligned with spaces": text("  ", time=None, cell="{:>10}".format),
    "padding": text(cell=" {}\xa0 ".format),
    "header case": text(header=("UserID", "Item Id", "RATING", "TimeStamp")),
    "title": "Users and items, 2024\n\n" + text(),
    "title filled to the width": "Export,,,\n,,,\n" + text(),
    "comments": "# made on Monday, at noon\n# rows: 60\n" + text("\t", header=None),
    "empty rows": text(rows=ROWS[:9]) + "\n,,,\n  \n" + text(header=None, rows=ROWS[9:]) + "\n\n",
    "two files in one": text(rows=ROWS[:30]) + text(rows=ROWS[30:]),
    "trailing separators": text(end=",\n"),
    "rows in another order": text(rows=ROWS[::-1]),
    "day first": text(time="%d/%m/%Y %H:%M"),
    "month first": text(time="%m/%d/%Y %I:%M:%S %p"),
    "month names": text(";", time="%b %d, %Y"),
    "time zones": text(time="%Y-%m-%dT%H:%M:%S+02:00"),
    "a review with line breaks": text(header=(*HEADER[:3], "timestamp,review"), time='%Y-%m-%d,"so\ngood"'),
    "JSON Lines": "".join(json.dumps(dict(zip(HEADER, row, strict=True)), default=str) + "\n" for row in ROWS),
    "a JSON array": json.dumps([dict(zip(HEADER, row, strict=True)) for row in ROWS], default=str, indent=1),
    "quotes as Spark escapes them": text(
        header=(*HEADER[:3], "timestamp,review"), time=r'%Y-%m-%d,"so \"good\" it is"'
    ),
    "Parquet": dict(zip(HEADER, map(list, zip(*ROWS, strict=True)), strict=True)),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_log_gives_the_same_graph_however_it_is_saved(write, form):
    assert timed(write("saved", FORMS[form])) == timed(write("clean.csv", text()))


def test_part_files_globs_and_lists_read_as_one_table(write, tmp_path):
    clean = timed(write("clean.csv", text()))
    first = write("parts/part-0.csv.gz", text(rows=ROWS[:25]))
    second = write("parts/part-1.csv", [HEADER[::-1], *(row[::-1] for row in ROWS[25:])])
    for name in ("_SUCCESS", "part-2.csv"):
        write(f"parts/{name}", "")
    write("parts/.part-0.csv.crc", b"\0\1")
    assert timed(str(tmp_path / "parts")) == timed(str(tmp_path / "parts/*.csv*")) == timed([second, first]) == clean


def test_hive_folders_give_columns(write, tmp_path):
    write("log/event=buy/0.parquet", {"user": ["a"], "item": ["x"]})
    write("log/event=view/0.parquet", {"user": ["b"], "item": ["y"]})
    assert pairs(whole(str(tmp_path / "log"), filter="event = buy")) == {("a", "x")}


def test_lists_of_items_are_read_also_where_the_held_out_ones_are_equally_long(write):
    train, test = write("train.txt", "0 1 2 3 4\n1 5\n2 1 2 \n3\n"), write("test.txt", "0 5 6\n1 1 2\n")
    graph = prepare(Interactions(path=train, test_path=test, val_fraction=0), PAIRS)
    assert pairs(graph, "train") == {*(("0", item) for item in "1234"), ("1", "5"), ("2", "1"), ("2", "2")}
    assert pairs(graph, "test") == {("0", "5"), ("0", "6"), ("1", "1"), ("1", "2")}


@pytest.mark.parametrize("name", ["log.csv", "log.jsonl"])
def test_ids_that_look_like_numbers_or_gaps_stay_as_given(write, name):
    users = ["007", "7", "NA", "null", "1e5", "100000", str(2**53), str(2**53 + 1), "Пётр", "用户", "=1+1", "it's"]
    lines = "".join(json.dumps({"user": user, "item": 7}) + "\n" for user in users)
    path = write(name, lines if "json" in name else [("user", "item"), *((user, 7) for user in users)])
    graph = whole(path, keep_ids=["NA", "null"])
    assert pairs(graph) == {(user, "7") for user in users}
    assert graph.num_nodes == len(users) + 1  # the user 7 and the item 7 are two


@pytest.mark.parametrize("column", [[7, 8], [7.0, 8.0]])
def test_a_number_in_parquet_and_its_text_in_csv_are_one_node(write, column):
    source = Tables(
        nodes=write("nodes.parquet", {"id": column}), edges=write("edges.csv", "7,8\n"), test_fraction=0, val_fraction=0
    )
    assert ids(prepare(source, PAIRS)) == ["7", "8"]


@pytest.mark.parametrize("first", [("alice", "bread"), ("user", "tea"), ("#1", "tea"), ("eve", "book")])
def test_the_first_row_of_two_text_columns_is_not_lost(write, first):
    rows = [first, ("bob", "milk"), (first[0], "milk"), ("carol", "tea"), ("client", "game")]
    assert pairs(whole(write("log.csv", rows))) == set(rows)


def test_unknown_names_above_numbers_are_a_header(write):
    assert pairs(whole(write("log.csv", "wer,was\n1,2\n3,4\n"))) == {("1", "2"), ("3", "4")}


def test_a_title_above_numbers_is_no_row(write):
    assert pairs(whole(write("log.csv", "Orders, 2024\n\n1,2\n3,4\n"))) == {("1", "2"), ("3", "4")}


def test_columns_are_taken_by_name_or_position(write):
    path = write("log.csv", "a,b,c\nx,y,z\n")
    assert pairs(whole(path, user="c", item=0)) == {("z", "x")}
    assert pairs(whole(path, user=1, item=2, header=False)) == {("b", "c"), ("y", "z")}


def test_paths_and_columns_with_odd_characters_stay_text(write):
    write("it's a=b, c1 {}.csv", "user,item\nwrong,file\n")
    path = write("it's a=b, c[1] {}.csv", '"the ""user"", it\'s=",item,"x\'); --"\na,b,\'\nc,d,e\n')
    assert pairs(whole(path, user='the "user", it\'s=', filter="x'); -- = \"'\"")) == {("a", "b")}


def test_the_fix_that_an_error_shows_can_be_typed(write):
    from hydra.core.override_parser.overrides_parser import OverridesParser

    with pytest.raises(UserError) as caught:
        whole(write("log.csv", '"who\'s it, a=b",item,rating\n1,2,3\n'))
    (typed,) = shlex.split(str(caught.value).partition("as in ")[2].removesuffix("."))
    assert OverridesParser.create().parse_override(typed).value() == "who's it, a=b"


BAD = [
    ("user,item\n\na,b\n\n,c\n", {}, "line 5, has no user"),
    ('user,item,note\na,b,"x\ny"\nc,,z\n', {}, "line 4, has no item"),
    ("user,item,stars\na,b,1\nc,d", {}, "line 3, is incomplete"),
    ("user,item\na,b\nc,d\ne,f,g\n", {}, "line 4, has more than 2 fields"),
    ("user,item\na,b\nc,d\ne,f,g,h,i\n", {}, "line 4, has more"),
    ('user,item\na,b\nc,"d\ne,f\n', {}, "line 3, has a quote that is not closed"),
    ("a\nb,c\nd,e\nf,g\n", {}, "line 1, is incomplete"),
    ('user,item\r\n"a","b"\n', {}, "mixes Windows and Unix line ends"),
    ('user,item\n1,2\r\n3,4\n5,"6\n7,8\n', {}, 'join 2 lines that look like rows, as from "5,6"'),
    ("user,rating\n1,5\n", {}, "no evident item column"),
    ("user,item\n", {}, "has no rows"),
    ("", {}, "has no rows"),
    ("uid,customer,item\n1,2,3\n", {}, "data.user=uid or data.user=customer"),
    (
        "uid,movie,stars\n1,2,3\n",
        {"user": "user"},
        'no column "user". Its columns are uid, movie, stars.*data.user=uid',
    ),
    ("a,b,c\n1,2,3\n", {}, "no evident user column"),
    ("1,2\n", {"item": 2}, "no column 2"),
    ("ann The Big Sleep\nbob Up\ncy The Birds\ndi Jaws\n", {}, "line 1, has more than 2 fields.*data.lists"),
    ("1::2::3\n4::5::6\n", {}, "data.separator"),
    ("1,2\n", {"split": "last"}, "data.time"),
    ("1,2\n", {"split": "lsat"}, 'data.split is "lsat"'),
    ("user,item,time\na,b,01/02/2024\na,c,03/04/2024\n", {"split": "last"}, "data.time_format"),
    ("user,item,time\na,b,2024-01-01\na,c,soon\n", {"split": "last"}, 'line 3, has no time under "time": "soon"'),
    ("user,item,weight\na,b,1\na,c,0\n", {}, "line 3, has a weight that is not positive"),
    ('user,item,weight\na,b,"1,234"\n', {}, 'line 2, has no finite number under "weight": "1,234"'),
    ("user;item;weight\na;b;1,5\na;c;1.234\n", {}, 'line 3, has no finite number under "weight": "1.234"'),
    ("user,item,rating\na,b,1\n", {"min_rating": 4}, "No row .* rated below 4"),
    ("user,item\na,b\n", {"filter": "nonsense"}, "data.filter"),
    ("user,item\né,b\n".encode("latin-1"), {}, "UTF-8"),
    (b"user,item\n" + b"a,b\n" * 30_000 + b"\xe9,b\n", {}, "line 30002, is not UTF-8"),
    ("user,item\na,b\n".encode("utf-16"), {}, "UTF-8"),
    ("a," + "b" * 2_000_000, {}, "line 1, is longer than the limit"),
    (
        gzip.compress("".join(f"{n},{n * n}\n" for n in range(99_999)).encode())[:-9999],
        {},
        "log.* (read|cut off|Truncated)",
    ),
    ('{"user": 1, "item": 2}\n{"user": 1, "it\n', {}, "row 2, is not JSON"),
    (b"PAR1 and no more", {}, "log cannot be read"),
    ({"user": [2.0**53], "item": [1]}, {}, "row 1, has a float as user"),
    ({"user": ["a", None], "item": [1, 2]}, {}, "row 2, has no user"),
]


@pytest.mark.parametrize(("content", "keys", "message"), BAD, ids=range(len(BAD)))
def test_bad_input_is_refused_with_its_cause(write, content, keys, message):
    with pytest.raises(UserError, match=message):
        whole(write("log", content), **keys)


def test_a_missing_file_and_unlike_parts_are_named(write, tmp_path):
    with pytest.raises(UserError, match=r"data\.path.*does not exist"):
        whole(str(tmp_path / "absent.csv"))
    with pytest.raises(UserError, match=r"b\.csv does not have the columns"):
        whole([write("a.csv", "user,item\n1,2\n"), write("b.csv", "user,rating\n1,2\n")])


def test_skipped_rows_are_counted_by_reason(write):
    graph = whole(write("log.csv", "user,item\na,b\n,c\nd\ne,f,g,h,i\nj,k\nl,m\nn,o\n"), skip_bad_rows=True)
    assert pairs(graph) == {("a", "b"), ("j", "k"), ("l", "m"), ("n", "o")}
    dropped = {reason.partition("rows that ")[2]: count for reason, count in graph.report["dropped"].items()}
    assert dropped == {"have no user": 1, "are malformed": 1, "cannot be parsed": 1}


@pytest.mark.parametrize(
    ("condition", "users"),
    [
        ("event = buy", "ac"),
        ("event != buy", "bd"),
        ("event in view, cart", "b"),
        ("price = 5", "a"),
        (["price >= 5", "event = buy"], "ac"),
        ("day < 2024-02-01", "ab"),
        ("event = buy' OR 1=1 OR '", ""),
    ],
)
def test_a_filter_keeps_the_rows_that_meet_it(write, condition, users):
    rows = "a,x,buy,5.0,2024-01-01\nb,x,view,9,2024-01-31\nc,x,buy,10,2024-02-01\nd,x,,,\n"
    path = write("log.csv", "user,item,event,price,day\n" + rows)
    if users:
        assert pairs(whole(path, filter=condition, split="random")) == {(user, "x") for user in users}
    else:
        with pytest.raises(UserError, match="No row"):
            whole(path, filter=condition)


def test_repeats_merge_into_a_weight_on_request(write):
    path = write("log.csv", "user,item,plays\na,x,2\na,x,3\na,y,1\n")
    for weight, expected in (("auto", 1), ("count", 2), ("plays", 5)):
        found = messages(whole(path, weight=weight))
        assert found["a", "interacts", "x"] == found["x", "rev_interacts", "a"] == expected


def test_the_description_says_what_was_taken_and_dropped(write):
    report = describe(whole(write("log.csv", "userId,movie,stars\na,x,5\na,x,4\nb,y,1\n"), min_rating=2))
    for fact in ("3 rows", 'user: "userId"', 'item: "movie"', r"1 .*rated below 2", r"1 .*repeats", "train 1, val 0"):
        assert re.search(fact, report)


@pytest.mark.parametrize(
    "content",
    [
        "007\nCrime, and more\nNew York\n",
        'user_id\r\n007\r\n"Crime, and more"\r\n\r\nNew York\r\n',
        "name;User ID\na;007\nb;Crime, and more\nc;New York\n",
        'Our customers\n\nuser_id\n007\n"Crime, and more"\nNew York\n',
        'user_id,\n007,\n"Crime, and more",\nNew York,\n',
        {"who": ["007", "Crime, and more", "New York"]},
    ],
)
def test_a_list_of_ids_is_read_as_given(write, content):
    assert read_ids(write("ids", content)) == ["007", "Crime, and more", "New York"]


def test_tables_in_memory_give_their_files_graph(write):
    frame = pd.DataFrame(ROWS, columns=HEADER)
    assert stage(frame) == stage(frame.copy()) != stage(frame[1:])
    clean = timed(write("clean.csv", text()))
    assert timed(stage(frame)) == timed(stage(pa.table(frame))) == timed(stage(frame.sample(frac=1))) == clean
    assert timed(stage(frame.astype({"user_id": "category"}).set_index("item_id"))) == clean
    with pytest.raises(UserError, match="one type a column"):
        stage(pd.DataFrame({"user": [1, "a"]}))


@pytest.fixture
def inputs(public_data):
    folder = Path(public_data).parent / "inputs"
    if not folder.is_dir():
        pytest.skip("there is no folder inputs/ beside DISTGNN_DATA")
    return folder


@pytest.mark.parametrize(
    "name",
    ["clean.csv.gz", "spreadsheet.csv", "titled.csv", "pandas-index.csv", "headerless.tsv", "log.jsonl", "colons.dat"],
)
def test_the_sample_logs_give_one_graph(inputs, name):
    path, clean, keys = str(inputs / name), str(inputs / "clean.csv"), {"separator": "::"} if "colons" in name else {}
    assert stored_for(Interactions(path=path, **keys)) == stored_for(Interactions(path=clean))
    assert timed(path, **keys) == timed(clean)
    frame = pd.read_csv(clean, dtype=str, keep_default_na=False)
    assert pairs(prepare(Interactions(path=path, **keys), PAIRS)) == set(zip(frame.user_id, frame.item_id, strict=True))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("bad-missing-id.csv", "line 41, has no user"),
        ("bad-cut-off.csv", "line 162, is incomplete"),
        ("bad-two-user-columns.csv", 'data.user: "user_id" and "customer_id"'),
        ("bad-header-only.csv", "no rows"),
        ("colons.dat", "data.separator"),
    ],
)
def test_the_bad_sample_logs_are_refused_with_their_cause(inputs, name, message):
    with pytest.raises(UserError, match=message):
        whole(str(inputs / name))
