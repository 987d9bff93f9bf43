"""The Python programs in examples/."""

import re
import sys
from pathlib import Path

from harness import EXAMPLES, Process, eventually, meter, succeed, torchrun

FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


def test_stage_dataset(shared, backing):
    for name in "cats/1.jpg", "cats/2.jpg", "dogs/1.jpg":
        (backing / name).parent.mkdir(exist_ok=True)
        (backing / name).write_text(name)
    process = Process("srun", "-N2", sys.executable, EXAMPLES / "stage_dataset.py", shared).ends()
    assert sorted(re.findall(r"rank (\d): 3 files of 2 classes in /mnt/scratch/", process.out)) == ["0", "1"]


def test_save_model(shared, backing):
    import torch

    meter("stall", 1)
    process = Process(sys.executable, EXAMPLES / "save_model.py", shared / "last.pt", host=0, DDPNODE_STALL_TIMEOUT=12)
    eventually(lambda: "epoch 2 is done" in process.out)
    meter("stall", 0)
    process.ends()
    assert torch.load(backing / "last.pt")["epoch"] == 2


def test_save_results(shared, backing):
    Process("srun", "-N2", sys.executable, EXAMPLES / "save_results.py", shared / "run7").ends()
    lines = [(backing / f"run7/results-{rank}.csv").read_text().splitlines() for rank in range(2)]
    assert lines == [[f"{sample},{sample**2}" for sample in range(rank, 1000, 2)] for rank in range(2)]


def test_train_ddp_learns_and_resumes_exactly(shared, backing):
    import torch

    def train(model, steps):
        agents = torchrun([1, 1], [EXAMPLES / "train_ddp.py", FASHION_MNIST, shared / model, f"--max-steps={steps}"])
        succeed(agents)
        (checksum,) = {re.search("the weights sum to (.*)", agent.out)[1] for agent in agents}
        assert sum(one.double().sum().item() for one in torch.load(backing / model).values()) == float(checksum)
        start, accuracy = re.search(r"began at step (\d+); (.*)%", agents[0].out).groups()
        return checksum, int(start), float(accuracy)

    checksum, start, accuracy = train("model.pt", 150)
    assert start == 0 and accuracy > 70
    (backing / "model.pt").unlink()
    assert train("model.pt", 150) == (checksum, 100, accuracy)


def test_train_fsdp_learns_and_resumes_on_more_ranks(shared, backing):
    def train(ranks_per_host, epochs):
        agents = torchrun(ranks_per_host, [EXAMPLES / "train_fsdp.py", shared / "text", shared / "run", epochs])
        succeed(agents)
        return [(int(step), float(loss)) for step, loss in re.findall(r"step (\d+): loss (.*)", agents[0].out)]

    (backing / "text").write_text("the quick brown fox jumps over the lazy dog. " * 700)
    first, second = train([1, 1], "--epochs=1"), train([2, 1], "--epochs=2")
    assert [step for step, _ in first + second] == [10, 20, 30, 40, 50]
    assert second[0][1] < first[-1][1] < first[0][1] / 2
