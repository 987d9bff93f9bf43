#!/usr/bin/env python3
"""An ordinary PyTorch DDP script that stages its data and publishes its model. It runs under either launcher:

ddpnode run -- python train_ddp.py /lustre/fashion.tar.zst /lustre/run7/model.pt
torchrun --standalone --nproc_per_node=4 train_ddp.py /lustre/fashion.tar.zst /lustre/run7/model.pt
"""

import argparse
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset


def stage(source: str) -> Path:
    """Every rank calls this. One on each node does the work, and the others wait for it."""
    command = ["ddpnode", "stage", "--alone", "--unpack", "nested", "--", source]
    return Path(os.fsdecode(subprocess.check_output(command).removesuffix(b"\n")))


def publish(model: nn.Module, destination: str) -> None:
    """Saves to this node's disk, and then puts the file on the shared file system, whole or not at all."""
    local = Path(tempfile.mkdtemp()) / "model.pt"  # not a TemporaryDirectory, which a failure would remove too
    torch.save(model.state_dict(), local)
    try:
        subprocess.run(["ddpnode", "stage-out", "--", local, destination], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise RuntimeError(f"the model is only in {local} on {socket.gethostname()}") from error
    shutil.rmtree(local.parent)


def read_idx(folder: Path, name: str, header_bytes: int) -> torch.Tensor:
    for path in folder.rglob(name):
        return torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.uint8, offset=header_bytes)
    raise SystemExit(f"the data has no file called {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", help="the folder of Fashion-MNIST's IDX files, or an archive of them")
    parser.add_argument("model", help="where the trained model goes")
    parser.add_argument("--max-steps", type=int, help="stop before the end of the epoch")
    arguments = parser.parse_args()

    folder = stage(arguments.data)  # before the process group, whose time-out a large data set would outlast
    images = read_idx(folder, "train-images-idx3-ubyte", 16).view(-1, 28 * 28)
    labels = read_idx(folder, "train-labels-idx1-ubyte", 8).long()

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    model = nn.Sequential(nn.Linear(28 * 28, 128), nn.ReLU(), nn.Linear(128, 10)).to(device)
    ddp = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(ddp.parameters(), lr=0.05, momentum=0.9)
    dataset = TensorDataset(images, labels)
    loader = DataLoader(dataset, batch_size=64, sampler=DistributedSampler(dataset))
    for x, y in itertools.islice(loader, arguments.max_steps):
        optimizer.zero_grad()
        nn.functional.cross_entropy(ddp(x.to(device) / 255), y.to(device)).backward()
        optimizer.step()

    checksum = sum(parameter.double().sum().item() for parameter in model.parameters())
    print(f"rank {dist.get_rank()} of {dist.get_world_size()}: the weights sum to {checksum!r}\n", end="")
    if dist.get_rank() == 0:
        publish(model, arguments.model)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
