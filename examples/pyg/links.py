"""Embedding Cora without labels, under Lightning on two ranks: python links.py PLANETOID_FOLDER EPOCHS [RUNS]

The same command with more epochs resumes from checkpoints/.
"""

import sys

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.nn.functional import binary_cross_entropy_with_logits
from torch_geometric.io import read_planetoid_data
from torch_geometric.nn import GraphSAGE
from torch_geometric.transforms import RandomLinkSplit

from distgnn.pyg import LinkNeighborLoader


class Embedder(lightning.LightningModule):
    def __init__(self, train):
        super().__init__()
        self.train_data, self.encoder = train, GraphSAGE(train.num_features, 32, 2)

    def forward(self, batch):
        src, dst = self.encoder(batch.x, batch.edge_index)[batch.edge_label_index]
        return (src * dst).sum(1)

    def train_dataloader(self):
        return LinkNeighborLoader(self.train_data, [5, 5], neg_sampling_ratio=1.0, batch_size=1024, shuffle=True)

    def training_step(self, batch):
        return binary_cross_entropy_with_logits(self(batch), batch.edge_label)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.005)


def main(folder, epochs, runs=1):
    lightning.seed_everything(0)
    train, _, test = RandomLinkSplit(0, 0.15, is_undirected=True)(read_planetoid_data(folder, "cora"))
    del train.edge_label, train.edge_label_index
    for seed in range(int(runs)):
        lightning.seed_everything(seed)
        model, saving = Embedder(train), ModelCheckpoint(f"checkpoints/{seed}", save_last=True)
        options = {"accelerator": "cpu", "devices": 2, "logger": False, "enable_progress_bar": False}
        trainer = lightning.Trainer(max_epochs=int(epochs), callbacks=[saving], **options)
        trainer.fit(model, ckpt_path="last")
        if trainer.is_global_zero:
            scores = model(test)
            auc = (scores[test.edge_label == 1, None] > scores[test.edge_label == 0]).float().mean()
            print(f"after {trainer.global_step} steps, test AUC {auc:.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
