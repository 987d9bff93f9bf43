"""ddpnode.lightning, with Lightning's own Trainer."""

import os
import signal
from pathlib import Path

import pytest
from harness import meter, python, ranks, succeed, tell

import ddpnode


def make(pl, folder, steps, after_step=lambda step: None, checkpoints=None, **options):
    """A trainer and a model whose score is best at step 3."""
    import torch

    from ddpnode.lightning import CheckpointIO

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)
            self.register_buffer("steps", torch.zeros(()))

        def training_step(self, batch):
            self.steps += 1
            self.log("score", abs(self.steps.item() - 3.1))
            return self.layer(batch).square().mean()

        def on_train_batch_start(self, *_):
            after_step(self.global_step)

        def test_step(self, batch):
            pass

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

        def train_dataloader(self):
            return torch.utils.data.DataLoader(torch.ones(64, 4))

        test_dataloader = train_dataloader

    settings = {"monitor": "score", "save_top_k": 2, "save_last": True, "every_n_train_steps": 1} | (checkpoints or {})
    trainer = pl.Trainer(
        plugins=[CheckpointIO(), *options.pop("plugins", [])],
        callbacks=[pl.callbacks.ModelCheckpoint(folder, "{step}", **settings)],
        default_root_dir=folder,
        max_steps=steps,
        limit_test_batches=1,
        accelerator="cpu",
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )
    return trainer, Model()


def train_on_two_nodes(shared, backing):
    import lightning.pytorch as pl

    rank = int(os.environ["RANK"])
    os.environ["NODE_RANK"] = str(rank)
    nodes = {"strategy": "ddp", "num_nodes": 2, "devices": 1}

    def hang(step):
        if rank == 0 and step == 1:
            ddpnode.wait()
            meter("stall_writes", 1)
        if rank == 0 and step == 5:
            tell(during_hang=sorted(name for name in os.listdir(backing) if not name.startswith(".")))
            meter("rate", 20_000)  # rank 1 would be done long before the files arrive
            meter("stall_writes", 0)

    trainer, model = make(pl, shared, 6, hang, **nodes)
    trainer.fit(model)
    after_fit = sorted(name for name in os.listdir(backing) if not name.startswith("."))
    trainer.test(model, ckpt_path="best", verbose=False)
    best = model.steps.item()
    trainer.save_checkpoint(Path(shared, "by-hand.ckpt"))
    assert type(model).load_from_checkpoint(Path(backing, "by-hand.ckpt")).steps == best
    model.steps.zero_()
    trainer.test(model, ckpt_path=Path(shared, "by-hand.ckpt"), verbose=False, weights_only=True)
    by_hand = model.steps.item()
    meter("rate", 0)

    seen = []
    trainer, model = make(pl, shared, 8, seen.append, **nodes)
    trainer.fit(model, ckpt_path=Path(shared, "last.ckpt"))
    tell(after_fit=after_fit, best=best, by_hand=by_hand, resumed=seen, steps=model.steps.item())

    trainer, model = make(pl, Path(shared, "full"), 1, **nodes)
    if rank == 0:
        meter("quota", 1)
    with pytest.raises(ddpnode.CollectiveError, match="last.ckpt is only on scratch.*quota exceeded"):
        trainer.fit(model)
    trainer.strategy.barrier()
    meter("quota", 0)


def test_training_goes_on_through_a_hang_and_all_ranks_can_load(shared, backing):
    told = succeed(ranks([0, 1], train_on_two_nodes, shared, backing))
    assert told[0] == {"during_hang": ["last.ckpt", "step=1.ckpt"]}
    files = ["last.ckpt", "step=3.ckpt", "step=4.ckpt"]
    assert told[1:] == [{"after_fit": files, "best": 3, "by_hand": 3, "resumed": [6, 7], "steps": 8}] * 2
    assert (backing / "full/last.ckpt").exists()  # the end of the process has tried again


def train_alone(shared, backing, tools):
    from ddpnode.lightning import CheckpointIO  # before the other package, as sorted imports have it

    # isort: split
    import pytorch_lightning as pl
    from pytorch_lightning.plugins.environments import SLURMEnvironment

    meter("rate", 20_000)
    links = []
    last = Path(backing, "linked/last.ckpt")
    look = lambda step: links.append(last.is_symlink() and last.exists())  # noqa: E731
    trainer, model = make(pl, Path(shared, "linked"), 3, look, {"save_last": "link"})
    with pytest.warns(UserWarning, match="use save_last=True"):
        trainer.fit(model)
    assert links == [False, True, True]
    linked = last.resolve().read_bytes(), last.resolve()
    trainer, model = make(pl, Path(shared, "linked"), 4, checkpoints={"enable_version_counter": False})
    trainer.fit(model, ckpt_path="last")
    assert linked[1].read_bytes() == linked[0] != last.read_bytes()
    os.environ["HOME"] = shared
    trainer.save_checkpoint("~/home.ckpt")
    assert Path(backing, "home.ckpt").exists()

    # The stand-in for scontrol notes what a requeued job would find.
    Path(tools, "scontrol").write_text(f"#!/bin/sh\nls {backing}/requeued >{tools}/found\n")
    Path(tools, "scontrol").chmod(0o755)
    os.environ.update(PATH=f"{tools}:{os.environ['PATH']}", SLURM_JOB_ID="1")
    warn = lambda step: step == 1 and signal.raise_signal(signal.SIGUSR1)  # noqa: E731
    slurm = SLURMEnvironment()
    trainer, model = make(pl, Path(shared, "requeued"), 2, warn, plugins=[slurm])
    trainer.fit(model)
    assert "hpc_ckpt_1.ckpt" in Path(tools, "found").read_text().split()
    meter("rate", 0)

    plugin, file = CheckpointIO(), Path(shared, "object.ckpt")
    plugin.save_checkpoint({"path": file}, file)
    assert plugin.load_checkpoint(file, weights_only=False) == {"path": file}
    with pytest.raises(ddpnode.Error, match="cannot load .*object.ckpt: Weights only"):
        plugin.load_checkpoint(file, weights_only=True)
    with pytest.raises(ddpnode.Error, match="not found"):
        plugin.load_checkpoint(Path(shared, "missing.ckpt"))
    with pytest.raises(TypeError, match="storage_options"):
        plugin.save_checkpoint({}, file, storage_options={})
    with pytest.raises(ValueError, match="must name a file"):
        plugin.save_checkpoint({}, "s3://bucket/last.ckpt")
    with pytest.raises(TypeError, match="path"):
        plugin.remove_checkpoint(None)
    tell(done=True)


def test_links_and_requeues_wait_for_their_file_under_the_older_package_name(shared, backing, tmp_path):
    assert succeed([python(train_alone, shared, backing, tmp_path, host=0)]) == [{"done": True}]


def keep_the_best(directory):
    import pytorch_lightning as pl
    import torch

    from ddpnode.lightning import Checkpointer

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch):
            return self.layer(batch).square().mean()

        def validation_step(self, batch):
            self.log("distance", abs(self.global_step - 4.0))

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    def fit(epochs, monitor):
        saver = Checkpointer(directory, keep=1, every_steps=2, monitor=monitor)
        trainer = pl.Trainer(callbacks=[saver], max_epochs=epochs, accumulate_grad_batches=2, logger=False)
        trainer.fit(Model(), *[torch.utils.data.DataLoader(torch.ones(4, 4))] * 2)
        return sorted(path.name for path in Path(directory).glob("checkpoint-*"))

    assert fit(3, "distance") == ["checkpoint-4", "checkpoint-6"]
    assert fit(5, "distance") == fit(5, "distance") == ["checkpoint-10", "checkpoint-4"]
    assert torch.load(f"{directory}/best/lightning.ckpt")["global_step"] == 4
    with pytest.raises(ddpnode.Error, match=r"monitor is 'typo', but the metrics are \['distance'\]"):
        fit(6, "typo")


def test_the_checkpointer_keeps_the_best_under_the_older_package_name(tmp_path):
    python(keep_the_best, tmp_path / "run", cwd=tmp_path).ends()
