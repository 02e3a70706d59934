"""The column names that are recognised without a key."""

import re
import shlex


def plain(name: str) -> str:
    """A name as it is compared: `User ID`, `userId` and RecBole's `user_id:token` all give `userid`."""
    if marked := re.fullmatch(r".*:((START_|END_)?ID)(\(.*\))?", name):  # Neo4j's `:START_ID(Person)` and `name:ID`
        name = marked[1]
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.casefold())


def words_of(name: str) -> list[str]:
    """In lower case: `SupportRepId` and `support_rep_id` both give support, rep and id."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)] or [name]


def singulars(table: str) -> set[str]:
    """The plain words that may stand for one row of a table: `category` for `dim_categories`."""
    name = plain(re.sub(r"(?i)^(dim|fact|fct|tbl)[_-]", "", table))
    endings = {"": "", "s": "", "es": "", "ies": "y", "people": "person"}
    return {name.removesuffix(end) + new for end, new in endings.items() if name.endswith(end)} - {""}


def _ids(words: str) -> set[str]:
    return {word + suffix for word in words.split() for suffix in ("", "id", "idx")}


_USERS = _ids("user customer client member visitor reviewer buyer") | {"uid"}
_ITEMS = _ids("item product movie film book article song track artist video game business") | {"iid", "asin", "sku"}
_SOURCES = _ids("src source from head fromnode sourcenode srcnode") | {"id1", "node1", "u"}
_TARGETS = _ids("dst dest destination target to tail tonode targetnode dstnode") | {"id2", "node2", "v"}

# For each role, sets of names. A later set counts only where no column has a name of an earlier one.
EVIDENT: dict[str, tuple[set[str], ...]] = {
    "user": (_USERS, _ids("session account") | {"username"}, _SOURCES, {"startid"}),
    "item": (_ITEMS, {"itemname", "isbn"}, _TARGETS, {"endid"}),
    "src": (_SOURCES, _USERS, {"startid"}),
    "dst": (_TARGETS, _ITEMS, {"endid"}),
    "relation": (_ids("relation rel predicate") | {"relationtype", "edgetype", "etype"},),
    "id": (_ids("node vertex") | {"id"},),
    "time": ({"time", "timestamp", "ts", "datetime", "eventtime", "createdat", "unixreviewtime"}, {"date", "day"}),
    "rating": ({"rating", "stars", "overall"}, {"score"}),
    "weight": ({"weight", "edgeweight"},),
    "event": ({"event", "eventtype", "eventname", "action", "behavior", "behaviortype", "interactiontype"}, {"type"}),
    "label": ({"label", "labels"}, {"class", "target"}),
    "split": ({"split"},),
    "features": ({"features", "feature", "feat"}, {"embedding"}),
}
TRIPLE_ENDS = {"src": "subject", "dst": "object"}  # beside a column of relations
KNOWN = {name for tiers in EVIDENT.values() for names in tiers for name in names} | {*TRIPLE_ENDS.values()}
# The names that hardly anyone uses as an id, so that one of them marks a header.
UNMISTAKABLE = {name for name in KNOWN if name.endswith(("id", "idx"))} | {"user", "item", "src", "dst", "node"}
UNMISTAKABLE |= {"label", "labels", "features", "timestamp", "rating"}


def for_type(node_type: str, role: str) -> tuple[set[str], ...]:
    """The names for a column of ids of one node type: the role's own, then the type's."""
    usual = EVIDENT[node_type][:1] if node_type in ("user", "item") else ()
    own = (_ids(plain(node_type)), *usual)
    return (*own, *EVIDENT["id"]) if role == "id" else (EVIDENT[role][0], *own, *EVIDENT[role][1:])


def is_index(name: str) -> bool:
    """Whether this is the column that pandas writes for a frame's row numbers."""
    return re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", name) is not None


def override(key: str, value: object) -> str:
    """`key=value` as it must be typed for a shell and Hydra."""
    is_word = re.fullmatch(r"(?!(null|true|false|inf|nan)$)[a-z_][\w.-]*", str(value), re.ASCII | re.IGNORECASE)
    if isinstance(value, int) or is_word:
        return f"{key}={value}"
    parts = [str(part).replace("${", "\\${") for part in (value if isinstance(value, list) else [value])]
    text = ",".join('"' + re.sub(r'(\\*)("|$)', _escaped, part) + '"' for part in parts)
    return shlex.quote(f"{key}=[{text}]" if isinstance(value, list) else f"{key}={text}")


def _escaped(match: re.Match[str]) -> str:
    """Within Hydra's quotes, a backslash is special only before a quote."""
    return 2 * match[1] + match[2].replace('"', '\\"')
