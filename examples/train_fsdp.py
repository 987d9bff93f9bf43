#!/usr/bin/env python3
"""A small language model under FSDP2, on the bytes of any text file. Each rank saves its own shards, and the run
resumes on any number of ranks:

ddpnode run -- python train_fsdp.py /lustre/book.txt /lustre/run8 --epochs 10
"""

import argparse
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import ddpnode

CONTEXT = 32
WIDTH = 64


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.bytes = nn.Embedding(256, WIDTH)
        self.places = nn.Embedding(CONTEXT, WIDTH)
        self.layers = nn.ModuleList(nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True) for _ in range(2))
        self.head = nn.Linear(WIDTH, 256)

    def forward(self, text: torch.Tensor) -> torch.Tensor:
        x = self.bytes(text) + self.places.weight
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT, device=x.device)
        for layer in self.layers:
            x = layer(x, mask, is_causal=True)
        return self.head(x).flatten(0, 1).clone()  # FSDP2 wants no view


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", help="a text file")
    parser.add_argument("checkpoints", help="a folder to save to and resume from")
    parser.add_argument("--epochs", type=int, default=1)
    arguments = parser.parse_args()

    data = ddpnode.stage(arguments.text)
    text = torch.frombuffer(bytearray((data / data.files[0]).read_bytes()), dtype=torch.uint8)
    loader = ddpnode.DataLoader(text.unfold(0, CONTEXT + 1, CONTEXT), batch_size=16, shuffle=True)

    device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if device == "cuda" else "gloo")
    mesh = init_device_mesh(device, (dist.get_world_size(),))

    torch.manual_seed(0)
    model = Model()
    for module in *model.layers, model:
        fully_shard(module, mesh=mesh)
    torch.manual_seed(1 + dist.get_rank())  # for dropout
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

    with ddpnode.Checkpointer(arguments.checkpoints, every=600, preemption=True) as checkpoints:
        checkpoints.track(model=model, optimizer=optimizer, loader=loader)
        step = checkpoints.restore()
        while loader.epoch < arguments.epochs:
            for batch in loader:
                batch = batch.to(device).long()
                optimizer.zero_grad()
                loss = nn.functional.cross_entropy(model(batch[:, :-1]), batch[:, 1:].flatten())
                loss.backward()
                optimizer.step()
                step += 1
                if step % 10 == 0 and dist.get_rank() == 0:
                    print(f"step {step}: loss {loss.item():.3f}")
                if checkpoints.due(step):
                    checkpoints.save(step)
        checkpoints.save(step)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
