"""Encoders for the stored runs whose features are unscaled: those with `data.version=1`, or without that key."""

from dataclasses import asdict
from typing import Any

from distgnn.data.cells import NO_SEPARATOR, EncoderOptions


def unscaled_encoders(data: dict[str, Any], catalog: dict[str, Any]) -> dict[str, Any] | None:
    """What such a run's encoders.json would hold, from its data section and its catalog.json. None for other runs.

    The run did not store its columns' names, so the encoders have options and no columns. They choose the columns when
    a table is read, and the catalog's `encodings` show whether those are the ones that the model was trained on.
    """
    if "category_width" not in data or data.get("version", 1) > 1:  # only the sources that read tables have that key
        return None

    def encoder(keys: Any) -> dict[str, Any]:
        separator = (keys if isinstance(keys, dict) else data).get("label_separator") or NO_SEPARATOR
        return {"options": asdict(EncoderOptions("none", data["category_width"], separator, None, plain_numbers=True))}

    tables = data["nodes"] if isinstance(data.get("nodes"), dict) else {}
    return {
        "nodes": {kind["name"]: encoder(tables.get(kind["name"])) for kind in catalog["schema"]["node_types"]},
        "edges": {relation["name"]: encoder(None) for relation in catalog["schema"]["relations"]},
    }
