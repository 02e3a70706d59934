"""Run under torchrun: fits that stop and resume, with loaders made before `fit`. Each rank saves its seeds."""

import json
import sys
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.nn.functional import cross_entropy

import distgnn

EPOCHS, SEEDS, BATCH = 3, 10, 4
STOPS = {
    "never": ({}, {"max_epochs": EPOCHS}),
    "after an epoch": ({}, {"max_epochs": 1}),
    "within an epoch": ({"every_n_train_steps": 4}, {"max_steps": 4}),
    "on an epoch's last step": ({"every_n_train_steps": 3}, {"max_steps": 3}),
}


def new_loader():
    ring = torch.stack([torch.arange(20), torch.arange(20).roll(1)])
    graph = distgnn.Graph.from_edges(ring, x=torch.arange(60.0).view(20, 3).sin(), y=torch.arange(20) % 2)
    return distgnn.DataLoader(graph, torch.arange(SEEDS), distgnn.NeighborSampler([2]), BATCH)


class Model(lightning.LightningModule):
    def __init__(self, seen):
        super().__init__()
        self.seen, self.linear = seen, torch.nn.Linear(3, 2)

    def training_step(self, batch):
        self.seen.append(batch.output_nodes.tolist())
        return self.validation_step(batch)

    def validation_step(self, batch):
        logits = self.linear(distgnn.ops.spmm(batch.blocks[0], "copy", "mean", batch.x))
        loss = (cross_entropy(logits, batch.y, reduction="none") * batch.weight).sum()
        self.log("loss", loss, batch_size=BATCH, sync_dist=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.1)


def fit(seen, folder, saving, limit):
    torch.manual_seed(0)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    saver = ModelCheckpoint(folder, save_last=True, **saving)
    trainer = lightning.Trainer(accelerator="cpu", devices=2, callbacks=[saver], **limit, **quiet)
    trainer.fit(model := Model(seen), new_loader(), new_loader(), ckpt_path="last")
    return model.linear.weight.flatten().tolist()


if __name__ == "__main__":
    folder, results = Path(sys.argv[1]), {}
    for name, (saving, limit) in STOPS.items():
        fit(seen := [], folder / name, saving, limit)
        results[name] = {"weights": fit(seen, folder / name, saving, {"max_epochs": EPOCHS}), "seen": seen}
    (folder / f"{torch.distributed.get_rank()}.json").write_text(json.dumps(results))
