"""Column names that need no configuration."""

import re


def plain(name: str) -> str:
    """`User ID`, `userId` and RecBole's `user_id:token` are all `userid`."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", name.casefold())


def _ids(words: str) -> set[str]:
    return {word + suffix for word in words.split() for suffix in ("", "id", "idx")}


_USERS = _ids("user customer client member visitor reviewer buyer") | {"uid"}
_ITEMS = _ids("item product movie film book article song track artist video game business") | {"iid", "asin", "sku"}
_SOURCES = _ids("src source from head fromnode sourcenode srcnode") | {"id1", "node1", "u"}
_TARGETS = _ids("dst dest destination target to tail tonode targetnode dstnode") | {"id2", "node2", "v"}

# For each role, sets of names. A later set counts only where no column has a name of an earlier one.
EVIDENT: dict[str, tuple[set[str], ...]] = {
    "user": (_USERS, _ids("session account") | {"username"}, _SOURCES),
    "item": (_ITEMS, {"itemname", "isbn"}, _TARGETS),
    "src": (_SOURCES, _USERS),
    "dst": (_TARGETS, _ITEMS),
    "id": (_ids("node vertex") | {"id"},),
    "time": ({"time", "timestamp", "ts", "datetime", "eventtime", "createdat", "unixreviewtime"}, {"date", "day"}),
    "rating": ({"rating", "stars", "overall"}, {"score"}),
    "weight": ({"weight", "edgeweight"},),
    "label": ({"label", "labels"}, {"class", "target"}),
    "split": ({"split"},),
    "features": ({"features", "feature", "feat"}, {"embedding"}),
}
KNOWN = {name for tiers in EVIDENT.values() for names in tiers for name in names}
# Those that hardly anyone uses as an id.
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
    if isinstance(value, int) or re.fullmatch(r"[A-Za-z_][\w.-]*", str(value), re.ASCII):
        return f"{key}={value}"
    quoted = str(value).replace('"', '\\"').replace("'", "'\\''")
    return f"'{key}=\"{quoted}\"'"
