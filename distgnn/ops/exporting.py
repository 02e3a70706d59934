"""Blocks as inputs of `torch.export`, to which a Block is a list of tensors and numbers with a fixed Layout."""

import json
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from distgnn.graph.block import Block
from distgnn.graph.schema import NodeType, Relation, Schema
from distgnn.graph.tracing import is_tracing
from distgnn.ops.pattern import Pattern

Layout = tuple[tuple[str, ...], Schema]  # the fields that are not None, and the schema
# Export renames them by replacing text, so relation_degree has to come before relation.
_FIELDS = sorted(set(Block.__match_args__) - {"schema"}, reverse=True)


def any_size(inputs: Any) -> Any:
    """The `dynamic_shapes` under which these inputs may have any number of nodes, edges and rows.

    They are blocks and tensors, in any tuples, lists and dicts.
    """
    if isinstance(inputs, Block):
        return [any_size(value) for value in _flattened(inputs)[0]]
    if isinstance(inputs, dict):
        return {name: any_size(value) for name, value in inputs.items()}
    if isinstance(inputs, tuple | list):
        return type(inputs)(map(any_size, inputs))
    if isinstance(inputs, Tensor):
        return {0: torch.export.Dim.AUTO} if inputs.dim() else None
    return torch.export.Dim.AUTO if type(inputs) is int else None


def _flattened(block: Block) -> tuple[list[Any], Layout]:
    """Export knows a tensor by its identity, so each call must give the same ones."""
    values = {name: getattr(block, name) for name in _FIELDS}
    # Without its leading 0, indptr has a size of its own. Export refuses D = 1 if D is another size less one.
    if "ends" not in block._memo:
        block._memo["ends"] = block.indptr[1:]
    values["indptr"] = block._memo["ends"]
    if isinstance(block.key, int):  # a number would be taken for a constant
        values["key"] = torch.tensor(block.key, device="cpu")
    present = {name: value for name, value in values.items() if value is not None}
    return list(present.values()), (tuple(present), block.schema)


def _flattened_with_names(block: Block) -> tuple[list[tuple[Any, Any]], Layout]:
    values, layout = _flattened(block)
    return list(zip(map(pytree.GetAttrKey, layout[0]), values, strict=True)), layout


def _unflattened(values: Iterable[Any], layout: Layout) -> Block:
    """The values need not be tensors: export also puts its descriptions of them here."""
    given = dict(zip(layout[0], values, strict=True))
    if isinstance(ends := given["indptr"], Tensor):
        given["indptr"] = torch.cat([ends.new_zeros(1), ends])
    if type(given["key"]) is Tensor and not is_tracing():
        given["key"] = int(given["key"])
    block = Block(**given, schema=layout[1])
    block._memo["ends"] = ends
    return block


def _layout_from(text: str) -> Layout:
    names, schema = json.loads(text)
    return tuple(names), Schema.from_json(schema)


pytree.register_pytree_node(
    Block,
    _flattened,
    _unflattened,
    serialized_type_name="distgnn.Block",
    to_dumpable_context=lambda layout: json.dumps([layout[0], layout[1].to_json()]),
    from_dumpable_context=_layout_from,
    flatten_with_keys_fn=_flattened_with_names,
)
# A saved program holds its example inputs. Without this, `torch.export.load` would fall back on unrestricted pickle.
torch.serialization.add_safe_globals([Block, NodeType, Pattern, Relation, Schema])
