"""Runs a framework on two processes, and notes which samples each step got. Usage: trainers.py FRAMEWORK STORE"""

import json
import os
import sys
from pathlib import Path

import torch

from pipeline import load_bundle, open_manifest

seen = []


class Model(torch.nn.Linear):
    def forward(self, features, labels, weights):
        seen.append(features[:, 0].long().tolist())
        return {"loss": super().forward(features).mean()}


def with_accelerate(store):
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True)
    loader = load_bundle(store, batch_size=16, device=accelerator.device).train_loader
    model, loader = accelerator.prepare(Model(1, 1), loader)
    accelerator.register_for_checkpointing(loader)
    for _ in range(2):
        for x, y in loader:
            accelerator.backward(model(**x, **y)["loss"])
        accelerator.save_state("state")
        accelerator.wait_for_everyone()
        loader.set_epoch(9)
        accelerator.load_state("state")


def with_lightning(store):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model(1, 1)

        def training_step(self, batch):
            return self.model(**batch[0], **batch[1])

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0)

    saving = lightning.pytorch.callbacks.ModelCheckpoint("checkpoints", "{step}", every_n_train_steps=10, save_top_k=-1)
    for steps, checkpoint in ((10, None), (-1, "checkpoints/step=10.ckpt")):
        loader = load_bundle(store, batch_size=16).train_loader
        settings = {"max_epochs": 2, "max_steps": steps, "callbacks": [saving], "logger": False}
        lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", **settings).fit(
            Module(), loader, ckpt_path=checkpoint
        )


def with_transformers(store):
    from transformers import Trainer, TrainingArguments

    class OurTrainer(Trainer):
        def get_train_dataloader(self):
            train = open_manifest(store).split("train").shuffle(0).batch(16)
            return train.map(lambda x, y: {**x, **y}).loader()

    for steps, checkpoint in ((10, None), (14, "out/checkpoint-10")):
        arguments = TrainingArguments(
            "out", max_steps=steps, save_steps=10, use_cpu=True, report_to="none", save_only_model=True
        )
        OurTrainer(Model(1, 1), arguments).train(checkpoint)
        torch.distributed.barrier()


if __name__ == "__main__":
    globals()[f"with_{sys.argv[1]}"](sys.argv[2])
    Path(f"seen-{os.environ['RANK']}.json").write_text(json.dumps(seen))
