#!/usr/bin/env python3
"""Weights go from Python's safetensors to load_weights, and from a checkpoint to Python's load_state_dict."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_model
from torch import nn


class Mixed(nn.Module):
    """As in checkpoint_scenarios.cpp."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.3), nn.Linear(16, 2))
        self.embedding = nn.Embedding(5, 3)
        self.tied = self.embedding.weight
        self.convolution = nn.Conv2d(2, 3, 2, bias=False)
        self.register_buffer("mask", torch.rand(3) < 2)
        self.register_buffer("coarse", torch.randn(3).bfloat16())
        self.register_buffer("nothing", torch.zeros(0))


def pass_on(file, folder):
    program = Path(os.environ["BUILD"]) / "tests/train/checkpoint_scenarios"
    command = [os.environ["MPIEXEC"], "-n", "2", program, "pass-weights-on", f"file={file}", f"directory={folder}/run"]
    env = os.environ | {"DDPNODE_SCRATCH": str(folder)}
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120, check=False)


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    sent = Mixed()
    sent.body(torch.randn(8, 4))  # moves BatchNorm's buffers
    save_model(sent, str(folder / "sent.safetensors"))
    result = pass_on(folder / "sent.safetensors", folder)
    assert result.returncode == 0, result.stderr
    first, second = result.stdout.splitlines()
    assert first == second, "the ranks have different weights"

    (checkpoint,) = folder.glob("run/step-*")
    back = Mixed()
    back.load_state_dict(load_file(checkpoint / "model.safetensors"), strict=True)
    with torch.no_grad():
        for parameter in sent.parameters():
            parameter += 1
    torch.testing.assert_close(back.state_dict(), sent.state_dict(), rtol=0, atol=0)
    for file in json.loads((checkpoint / "manifest.json").read_text())["files"]:
        assert (checkpoint / file["name"]).stat().st_size == file["size"]
        if file["tensors"]:
            assert load_file(checkpoint / file["name"]).keys() == file["tensors"].keys()

    torch.save(sent.state_dict(), folder / "pickled.pt")
    result = pass_on(folder / "pickled.pt", folder)
    assert result.returncode == 1
    assert "pickled.pt: it is a zip file, as torch.save writes" in result.stderr, result.stderr
