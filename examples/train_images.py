"""A plain PyTorch script that trains on DATA/train/<class>/<image>. It does not import ddpnode.

ddpnode run --stage DATA=/lustre/imagenet.tar -- python train_images.py {DATA}
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, DistributedSampler
from torchvision import datasets, models, transforms

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path)
parser.add_argument("--epochs", type=int, default=90)
parser.add_argument("--size", type=int, default=224, help="of the crops, in pixels")
options = parser.parse_args()

torch.manual_seed(0)
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
if device.type == "cuda":
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
crop = transforms.Compose([transforms.RandomResizedCrop(options.size), transforms.ToTensor()])
images = datasets.ImageFolder(options.data / "train", crop)
sampler: DistributedSampler[object] = DistributedSampler(images)
loader = DataLoader(images, batch_size=32, sampler=sampler, num_workers=2)
model = torch.nn.parallel.DistributedDataParallel(models.resnet18(num_classes=len(images.classes)).to(device))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)

for epoch in range(options.epochs):
    sampler.set_epoch(epoch)
    for batch, labels in loader:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(model(batch.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
    if dist.get_rank() == 0:
        print(f"epoch {epoch}: loss {loss.item():.3f} on {len(images)} images in {options.data}")
dist.destroy_process_group()
