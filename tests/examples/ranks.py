"""Run under torchrun: the two own-loop examples in one start. The arguments are a folder of tables, and steps."""

import sys
from pathlib import Path

import torch.distributed as dist

from examples import ngcf_loop, pyg_ddp

if __name__ == "__main__":
    folder = Path(sys.argv[1])
    dist.init_process_group("gloo")
    for sampler in pyg_ddp.SAMPLERS:
        pyg_ddp.main(folder / "edges.csv", folder / "nodes.parquet", sampler, sys.argv[2])
    if (folder / "log.csv").exists():
        ngcf_loop.main(folder / "log.csv", folder / f"items-{dist.get_world_size()}.parquet", 2)
    dist.destroy_process_group()
