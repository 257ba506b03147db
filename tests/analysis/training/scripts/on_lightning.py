"""Usage: on_lightning.py [correct|automatic|manual]. The last two each have a fault, on the line that names them."""

import logging
import sys

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

fault = sys.argv[1]
logging.disable(logging.WARNING)
torch.manual_seed(0)


class Regressor(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.stem = nn.Linear(4, 8)
        heads = [nn.Linear(8, 1) for _ in range(2)]  # automatic
        self.heads = heads if fault == "automatic" else nn.ModuleList(heads)

    def loss(self, batch):
        x, y = batch
        return nn.functional.mse_loss(sum(head(self.stem(x).tanh()) for head in self.heads), y)

    def training_step(self, batch):
        loss = self.loss(batch)
        self.log("loss", loss)
        return loss

    def validation_step(self, batch):
        self.log("validation", self.loss(batch))

    def configure_optimizers(self):
        optimizer = torch.optim.AdamW(self.parameters(), 1e-2)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1)]


class Manual(Regressor):
    def training_step(self, batch):
        optimizer = self.optimizers()
        if fault != "manual":
            optimizer.zero_grad()
        self.manual_backward(self.loss(batch))  # manual
        optimizer.step()


data = DataLoader(TensorDataset(torch.randn(28, 4), torch.randn(28, 1)), 4)
quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False, enable_model_summary=False)
model = Regressor()
lightning.Trainer(max_epochs=2, accumulate_grad_batches=2, gradient_clip_val=0.5, **quiet).fit(model, data, data)
if fault != "automatic":
    manual = Manual()
    manual.automatic_optimization = False
    lightning.Trainer(max_epochs=1, **quiet).fit(manual, data)
