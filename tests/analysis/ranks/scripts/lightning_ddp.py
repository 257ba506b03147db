"""Lightning starts the second rank itself. Only that one's batches make the loss's derivative infinite."""

import lightning
import torch
from torch import nn


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 1, bias=False)

    def training_step(self, batch, index):
        scale = 0.0 if self.global_rank == 1 and index == 2 else 1.0
        return self.layer(batch * scale).square().sum().sqrt()  # culprit

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, **quiet)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(16, 4), batch_size=2))
