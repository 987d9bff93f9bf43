#!/usr/bin/env python3
"""PyTorch DDP on Fashion-MNIST, with staging and checkpoints from the ddpnode package. Start it with either launcher:

ddpnode run -- python train_ddp.py /lustre/fashion.tar.zst /lustre/run7/model.pt --checkpoints /lustre/run7/checkpoints
torchrun --standalone --nproc_per_node=4 train_ddp.py /lustre/fashion.tar.zst /lustre/run7/model.pt
"""

import argparse
import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import TensorDataset

import ddpnode


def read_idx(data: ddpnode.StagedData, name: str, header_bytes: int) -> torch.Tensor:
    for file in data.files:
        if os.path.basename(file) == name:
            return torch.frombuffer(bytearray((data / file).read_bytes()), dtype=torch.uint8, offset=header_bytes)
    raise SystemExit(f"the data has no file called {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", help="the folder of Fashion-MNIST's IDX files, or an archive of them")
    parser.add_argument("model", help="where the trained model goes")
    parser.add_argument("--checkpoints", help="a folder to save to and resume from. Default: beside the model")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--max-steps", type=int, default=sys.maxsize, help="stop before the last epoch ends")
    arguments = parser.parse_args()

    data = ddpnode.stage(arguments.data, unpack="nested")
    images = read_idx(data, "train-images-idx3-ubyte", 16).view(-1, 28 * 28)
    dataset = TensorDataset(images, read_idx(data, "train-labels-idx1-ubyte", 8).long())

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(28 * 28, 128), nn.ReLU(), nn.Linear(128, 10)).to(device)
    ddp = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(ddp.parameters(), lr=0.05, momentum=0.9)
    loader = ddpnode.DataLoader(dataset, batch_size=64, shuffle=True)

    directory = arguments.checkpoints or f"{arguments.model}.checkpoints"
    checkpoints = ddpnode.Checkpointer(directory, every_steps=100, preemption=True)
    checkpoints.track(model=ddp, optimizer=optimizer, loader=loader)
    step = first = checkpoints.restore()

    while loader.epoch < arguments.epochs and step < arguments.max_steps:
        for x, y in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(ddp(x.to(device) / 255), y.to(device)).backward()
            optimizer.step()
            step += 1
            if checkpoints.due(step):
                checkpoints.save(step)
            if step == arguments.max_steps:
                break

    checksum = sum(parameter.double().sum().item() for parameter in model.parameters())
    print(f"rank {dist.get_rank()} of {dist.get_world_size()}: the weights sum to {checksum!r}\n", end="")
    if ddpnode.job().is_global_master:
        x, y = dataset[:10000]
        right = (model(x.to(device) / 255).argmax(1) == y.to(device)).sum().item()
        print(f"began at step {first}; {right / len(y):.1%} of the first training images are classified right")
        ddpnode.save(model.state_dict(), arguments.model)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
