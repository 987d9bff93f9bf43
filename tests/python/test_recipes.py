"""The recipes of docs/python-plugins.md, run as they are printed, through a stop signal, a hang and a kill."""

import os
import re
import signal
import subprocess

import pytest
from harness import EXAMPLES, eventually, meter, ranks, succeed, tell
from test_tracking import has_fsdp2_on_cpus

import ddpnode


def run_recipe(heading, directory, **names):
    page = (EXAMPLES.parent / "docs/python-plugins.md").read_text()
    code = re.search(rf"^## {heading}\n.*?```python\n(.*?)```", page, re.DOTALL | re.MULTILINE)[1]
    exec(code.replace("/shared/run", directory), names)


def disturb(fault, step):
    """Called before each step."""
    rank = ddpnode.job().rank
    if fault == "signal" and step == 30 and rank == 1:
        signal.raise_signal(signal.SIGTERM)
    if fault == "hang" and step == 40 and rank == 0:
        meter("stall_writes", 1)
        meter("stall_meta", 1)
    if fault == "hang" and step == 510:
        tell(holding=True)
        signal.pause()


def lightning_job(directory, fault, strategy):
    import lightning.pytorch as pl
    import torch
    from torch.distributed.fsdp import fully_shard

    class Model(pl.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 2)
            self.seen = []

        def configure_model(self):
            if strategy == "fsdp":
                fully_shard(self.layer, mesh=self.device_mesh["data_parallel"])

        def training_step(self, batch):
            disturb(fault, self.global_step)
            self.seen.append(self.global_step)
            self.log("loss", loss := (self.layer(torch.nn.functional.dropout(batch)) - 1).square().mean())
            return loss

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

        def train_dataloader(self):
            return ddpnode.DataLoader(torch.arange(800.0).reshape(200, 4).sin(), shuffle=True)

    def trainer(**options):
        chosen = pl.strategies.ModelParallelStrategy(2, 1) if strategy == "fsdp" else strategy
        quiet = {"enable_progress_bar": False, "enable_model_summary": False, "use_distributed_sampler": False}
        return pl.Trainer(accelerator="cpu", strategy=chosen, num_nodes=2, max_steps=520, **quiet, **options)

    os.environ["NODE_RANK"] = os.environ["RANK"]
    torch.manual_seed(0)
    model = Model()
    try:
        run_recipe("Lightning", directory, Trainer=trainer, model=model)
    finally:
        weight = model.layer.weight
        tell(first=model.seen[0], last=model.seen[-1], weights=getattr(weight, "_local_tensor", weight).tolist())


def transformers_job(directory, fault, _):
    import torch
    import transformers

    os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"
    seen = []

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 2)

        def forward(self, x):
            return {"loss": (self.layer(torch.nn.functional.dropout(x)) - 1).square().mean()}

    class Watch(transformers.TrainerCallback):
        def on_optimizer_step(self, args, state, control, **_):
            disturb(fault, state.global_step)
            seen.append(state.global_step)
            with open(f"{args.output_dir}/steps.log", "a") as log:
                print(args.process_index, state.global_step, file=log)

    def arguments(**options):
        quiet = {"use_cpu": True, "ddp_backend": "gloo", "disable_tqdm": True, "per_device_train_batch_size": 1}
        return transformers.TrainingArguments(max_steps=520, **quiet, **options)

    def trainer(*given, callbacks, **options):
        return transformers.Trainer(*given, callbacks=[*callbacks, Watch()], **options)

    torch.manual_seed(0)
    model, data = Model(), [{"x": row} for row in torch.arange(800.0).reshape(200, 4).sin()]
    try:
        run_recipe("Transformers", directory, Trainer=trainer, TrainingArguments=arguments, model=model, data=data)
    finally:
        tell(first=seen[0], last=seen[-1], weights=model.layer.weight.tolist())


def on_scratch(host, *tests):
    return subprocess.check_output(["on", f"node{host}", "find", "/mnt/scratch", *tests], text=True).split()


@pytest.mark.parametrize("job, strategy", [(lightning_job, "ddp"), (lightning_job, "fsdp"), (transformers_job, "ddp")])
def test_a_recipe_loses_nothing_to_a_signal_a_hang_or_a_lost_node(shared, backing, job, strategy):
    if strategy == "fsdp" and not has_fsdp2_on_cpus():
        pytest.skip("this PyTorch runs FSDP2 only on GPUs")
    stopped = [process.ends(75).told[0] for process in ranks([0, 1], job, shared / "run", "signal", strategy)]
    step = stopped[0]["last"] + 1
    assert 30 < step < 500 and stopped[1]["last"] + 1 == step
    assert [path.name for path in backing.glob("run/checkpoint-*")] == [f"checkpoint-{step}"]
    assert on_scratch(0, "-type", "f", "-size", "+0") == on_scratch(1, "-type", "f", "-size", "+0") == []

    hung = ranks([0, 1], job, shared / "run", "hang", strategy)
    eventually(lambda: all(one.told for one in hung) or any(one.popen.poll() for one in hung))
    assert [one.told for one in hung] == [[{"holding": True}]] * 2
    eventually(lambda: len(on_scratch(1, "-name", "step-000000500-*")) == 2)
    for process in hung:
        process.kill()
    meter("stall_writes", 0)
    meter("stall_meta", 0)
    assert not (backing / "run/checkpoint-500").exists()
    on_scratch(0, "-mindepth", "1", "-delete")

    resumed = succeed(ranks([2, 1], job, shared / "run", "none", strategy))
    assert [(one["first"], one["last"]) for one in resumed] == [(500, 519)] * 2
    assert (backing / "run/checkpoint-520").exists() and on_scratch(2, "-type", "f", "-size", "+0") == []
    assert on_scratch(1, "-name", "step-*") == []
    unbroken = succeed(ranks([0, 1], job, shared / "unbroken", "none", strategy))
    assert [one["weights"] for one in resumed] == [one["weights"] for one in unbroken]
    if job is lightning_job:
        assert list(backing.glob("unbroken/logs-from-step-0/lightning_logs/version_0/*"))
        return
    # Each node's log has one name in all jobs.
    for rank, name in enumerate(["steps.log", "node-1/steps.log"]):
        for folder, steps in ("logs-from-step-0", range(step)), ("logs-from-step-500", range(500, 520)):
            assert (backing / "run" / folder / name).read_text().splitlines() == [f"{rank} {one}" for one in steps]
        assert (backing / "run" / name).read_text() == (backing / "run/logs-from-step-500" / name).read_text()
