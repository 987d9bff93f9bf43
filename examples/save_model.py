#!/usr/bin/env python3
"""Goes on training while the shared file system hangs:  python save_model.py /lustre/run7/last.pt"""

import sys

import torch

import ddpnode

model = torch.nn.Linear(8, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for epoch in range(3):
    optimizer.zero_grad()
    model(torch.ones(8)).square().backward()
    optimizer.step()
    ddpnode.save({"epoch": epoch, "model": model.state_dict()}, sys.argv[1])  # waits out a hang for 10 s at most
    print(f"epoch {epoch} is done", flush=True)
