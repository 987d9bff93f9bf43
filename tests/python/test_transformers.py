"""ddpnode.transformers, with the library's own Trainer."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from harness import meter, ranks, succeed, tell

import ddpnode


def make(directory, steps, after_save=lambda step, output: None, **options):
    """A trainer whose model has dropout, so that a resume needs each rank's random state. Step 2 scores best."""
    import torch
    import transformers

    from ddpnode.transformers import TrainerCallback

    os.environ["ACCELERATE_TORCH_DEVICE"] = "cpu"  # else it is "cpu:0", to which the Trainer cannot load an optimiser
    output = ddpnode.scratch() / f"{Path(directory).name}-{steps}"

    class Shards(transformers.TrainerCallback):
        """Writes as a sharded optimiser does: each rank has a file in one subfolder."""

        def on_save(self, args, state, control, **_):
            folder = output / f"checkpoint-{state.global_step}/shards"
            folder.mkdir(parents=True, exist_ok=True)
            (folder / str(args.process_index)).write_bytes(bytes([state.global_step]) * 200_000)

    class Hook(transformers.TrainerCallback):
        def on_save(self, args, state, control, **_):
            after_save(state.global_step, output)

    transformers.set_seed(1)
    config = transformers.BertConfig(
        vocab_size=16, hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
    )
    data = [{"input_ids": torch.tensor([index % 16, 3, 5]), "labels": index % 2} for index in range(64)]
    settings = {"save_steps": 1, "eval_steps": 1, "eval_strategy": "steps", "metric_for_best_model": "distance"}
    arguments = transformers.TrainingArguments(
        output_dir=output,
        max_steps=steps,
        per_device_train_batch_size=2,
        learning_rate=0.01,
        lr_scheduler_type="constant",
        greater_is_better=False,
        use_cpu=True,
        ddp_backend="gloo",
        disable_tqdm=True,
        **settings | options,
    )
    callback = TrainerCallback(directory)
    trainer = transformers.Trainer(
        transformers.BertForSequenceClassification(config),
        arguments,
        train_dataset=data,
        eval_dataset=data[:4],
        compute_metrics=lambda _: {"distance": abs(trainer.state.global_step - 2)},
        callbacks=[Shards(), callback, Hook()],
    )
    torch.manual_seed(arguments.process_index)
    return trainer, callback


def weights(model):
    return model.classifier.weight.tolist()


def checkpoints(folder):
    return sorted(int(path.name.partition("-")[2]) for path in Path(folder).glob("checkpoint-*"))


def steps_on_scratch():
    found = subprocess.run(["find", "/mnt/scratch", "-name", "step-*", "-printf", "%f\n"], capture_output=True)
    return {int(name.split(b"-")[1]) for name in found.stdout.split()}


def steer(**settings):
    """Collective."""
    for key, value in settings.items():
        ddpnode.once_per_job(meter, key, value)


def train_through_a_hang(shared, backing):
    history = {}

    def after_save(step, output):
        history[step] = weights(trainer.model)
        if step == 1:
            ddpnode.wait()
            steer(stall_writes=1, stall_meta=1)
        if step == 8 and ddpnode.job().rank == 1:  # after the plug-in has had its turn
            (output / "checkpoint-8/late.json").write_text("{}")
        if step == 7:
            assert checkpoints(f"{backing}/run") == [0, 1]
            assert checkpoints(output) == [7]
            assert {2, 7} <= steps_on_scratch() <= {1, 2, 5, 6, 7}
            steer(stall_writes=0, stall_meta=0)

    trainer, _ = make(f"{shared}/run", 8, after_save, save_total_limit=2, load_best_model_at_end=True)
    trainer.train()
    assert weights(trainer.model) == history[2] != history[8]
    assert trainer.state.best_model_checkpoint == f"{shared}/run/checkpoint-2"
    trainer.save_model()

    trainer, _ = make(f"{shared}/unbroken", 10, save_strategy="no")
    trainer.train()
    tell(weights=weights(trainer.model))

    def fill_quota(step, output):
        if step == 1:
            ddpnode.wait()
            steer(bytes_written=0, quota=1000)

    trainer, _ = make(f"{shared}/quota", 2, fill_quota, save_total_limit=1, metric_for_best_model=None)
    with pytest.raises(ddpnode.CollectiveError, match="step 2 is only on scratch.*quota exceeded"):
        trainer.train()
    assert checkpoints(f"{backing}/quota") == [1]
    steer(quota=0)
    ddpnode.wait()
    ddpnode.once_per_job(int)


def resume_elsewhere(shared, backing):
    import transformers

    from ddpnode.transformers import TrainerCallback

    assert TrainerCallback(f"{shared}/missing").last_checkpoint() is None
    trainer, callback = make(f"{shared}/run", 10, save_total_limit=3, save_on_each_node=True)
    assert callback.last_checkpoint() == f"{shared}/run/checkpoint-8"
    trainer.train(resume_from_checkpoint=callback.last_checkpoint())
    assert trainer.state.best_model_checkpoint == f"{shared}/run/checkpoint-2"
    tell(weights=weights(trainer.model))

    assert TrainerCallback(f"{shared}/stock").last_checkpoint() == f"{shared}/stock/checkpoint-5"
    make(f"{shared}/stock", 5, metric_for_best_model=None, eval_strategy="no", enable_jit_checkpoint=True)[0].train()
    assert checkpoints(f"{backing}/stock") == [1, 2, 3, 4, 5]

    trainer, _ = make(f"{shared}/evaluated", 1)
    trainer.save_metrics("eval", trainer.evaluate())

    ddpnode.once_per_job(os.rename, f"{shared}/run", f"{shared}/moved")
    trainer, callback = make(f"{shared}/moved", 11, save_total_limit=3, load_best_model_at_end=True)
    trainer.train(resume_from_checkpoint=callback.last_checkpoint())
    assert trainer.state.best_model_checkpoint == f"{shared}/moved/checkpoint-2"

    with pytest.raises(TypeError, match="directory"):
        TrainerCallback(None)
    with pytest.raises(ValueError, match="output_dir must lie apart"):
        make(ddpnode.scratch(), 1)[0].train()

    # The last step is saved twice. Then training fails, and only the end of the process is left to wait.
    class Again(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            control.should_save = True

    def fail_after_the_second(step, output):
        sources.append((output / f"checkpoint-1/rng_state_{ddpnode.job().rank}.pth").open())
        if len(sources) == 2:
            assert not os.path.sameopenfile(*(file.fileno() for file in sources))
            steer(stall_writes=0)
            raise ZeroDivisionError

    sources = []
    trainer, _ = make(f"{shared}/failed", 1, fail_after_the_second, save_strategy="epoch", eval_strategy="no")
    trainer.add_callback(Again())
    steer(stall_writes=1)
    with pytest.raises(ZeroDivisionError):
        trainer.train()


def test_checkpoints_of_two_nodes_arrive_whole_and_resume_on_other_nodes(shared, backing):
    run = backing / "run"
    (run / "checkpoint-0").mkdir(parents=True)

    unbroken = succeed(ranks([0, 1], train_through_a_hang, shared, backing))
    assert checkpoints(run) == [0, 2, 8]  # 0 is not ours
    assert not list(run.glob(".*"))
    for rank in 0, 1:
        assert (run / f"checkpoint-8/shards/{rank}").read_bytes() == bytes([8]) * 200_000
    assert (run / "checkpoint-8/late.json").exists() and not list(run.glob("step-*"))
    state = json.loads((run / "checkpoint-8/trainer_state.json").read_text())
    assert state["best_model_checkpoint"] == str(shared / "run/checkpoint-2")
    assert (run / "model.safetensors").read_bytes() == (run / "checkpoint-2/model.safetensors").read_bytes()
    assert checkpoints(backing / "quota") == [2]

    (backing / "stock/checkpoint-5").mkdir(parents=True)
    (backing / "stock/checkpoint-5/notes").write_text("not ours")
    assert succeed(ranks([2, 0], resume_elsewhere, shared, backing)) == unbroken
    assert checkpoints(backing / "moved") == [0, 2, 10, 11]
    assert (backing / "evaluated/eval_results.json").exists()
    assert [path.read_text() for path in backing.glob("stock/replaced-checkpoint-5-*/notes")] == ["not ours"]
    assert checkpoints(backing / "failed") == [1]
    assert sorted(os.listdir(backing / "failed/checkpoint-1/shards")) == ["0", "1"]
