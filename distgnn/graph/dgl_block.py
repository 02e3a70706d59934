"""Blocks for layers written with DGL."""

from types import ModuleType
from typing import TYPE_CHECKING

from distgnn.system.environment import dgl_on_torch
from distgnn.system.errors import UserError

if TYPE_CHECKING:
    import dgl

    from distgnn.graph.block import Block


def import_dgl() -> ModuleType:
    try:
        with dgl_on_torch():
            import dgl
    except (ImportError, OSError) as error:
        raise UserError(
            f"This needs DGL, which did not import ({error}). On Python 3.11: pip install dgl==1.1.3. "
            "Elsewhere install a build for your torch from https://www.dgl.ai or conda-forge."
        ) from error
    return dgl


def to_dgl(block: "Block") -> "dgl.DGLGraph":
    import torch  # not above, since `distgnn prepare` imports this module and needs no torch

    dgl = import_dgl()
    schema, device = block.schema, block.nodes.device
    sources = {kind.name: block.positions(kind.name, block.num_src) for kind in schema.node_types}
    num_dst = {name: len(block.positions(name, block.num_dst)) for name in sources}
    within_type = torch.empty_like(block.nodes)
    for positions in sources.values():
        within_type[positions] = torch.arange(len(positions), device=device)

    parts = {(r.src, r.name, r.dst): block.of_relation(index) for index, r in enumerate(schema.relations)}
    try:
        result = dgl.create_block(
            {name: (within_type[part.indices], within_type[part.destinations]) for name, part in parts.items()},
            num_src_nodes={name: len(positions) for name, positions in sources.items()},
            num_dst_nodes=num_dst,
            device=device,
        )
    except dgl.DGLError as error:
        if device.type == "cpu":
            raise
        raise UserError(
            f"The installed DGL cannot use {device}. Install a CUDA build from https://www.dgl.ai or conda-forge, "
            "or set launch.device=cpu."
        ) from error
    for triple, part in parts.items():
        values = {dgl.EID: part.edges, "scale": part.scale, "weight": part.weight, "feat": part.edge_features}
        result.edges[triple].data.update({field: x for field, x in values.items() if x is not None})
    for name, positions in sources.items():
        ids = block.nodes[positions] - schema.node_type(name).start
        result.srcnodes[name].data[dgl.NID] = ids
        result.dstnodes[name].data[dgl.NID] = ids[: num_dst[name]]
    return result
