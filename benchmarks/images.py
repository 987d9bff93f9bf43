#!/usr/bin/env python3
"""Images per second on one core, from a file to a tensor of bytes, beside torchvision.     images.py [--rounds N]

The photographs are the twelve nature backgrounds of Debian's mate-backgrounds: GPL 2 or later, by Charles Barbin and
the others that its copyright file names.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from report import head, row

PEER = os.environ.get("TORCHVISION_PYTHON") or sys.exit("this benchmark needs the conda stack")
if sys.executable != PEER:
    os.execve(PEER, [PEER, *sys.argv], {**os.environ, "OMP_NUM_THREADS": "1"})

import torch  # noqa: E402
import torchvision  # noqa: E402
from PIL import Image, ImageOps  # noqa: E402
from torchvision.io import ImageReadMode, decode_image  # noqa: E402
from torchvision.transforms import v2  # noqa: E402

PHOTOS = sorted(Path("/usr/share/backgrounds/mate/nature").glob("*.jpg"))
BUILD = Path(os.environ["BUILD"])
CROPS = {
    "random": v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]),
    "center": v2.Compose([v2.Resize(256), v2.CenterCrop(224)]),
}


def shrunk(quality: int, subsampling: str) -> Callable[[Path, Path], object]:
    return lambda photo, to: ImageOps.fit(Image.open(photo), (500, 375), Image.Resampling.LANCZOS).save(
        to, quality=quality, subsampling=subsampling
    )


# How each set is made, and the samples of a round.
SETS: dict[str, tuple[Callable[[Path, Path], object], int]] = {
    "500 x 375, quality 96, 4:4:4": (shrunk(96, "4:4:4"), 720),
    "500 x 375, quality 90, 4:2:0": (shrunk(90, "4:2:0"), 720),
    "1280 x 1024 to 2560 x 1920": (shutil.copy, 96),
}


def ours(folder: Path, crop: str, samples: int, *mode: str) -> float:
    command = [str(BUILD / "benchmarks/image_rate"), crop, str(samples), str(folder), *mode]
    environment = {**os.environ, "DDPNODE_SCRATCH": str(folder.parent / "scratch"), "DDPNODE_LOG_LEVEL": "warning"}
    return float(subprocess.check_output(command, env=environment))


def theirs(load: Callable[[Path], object], files: list[Path], samples: int) -> float:
    for file in files:
        load(file)
    torch.manual_seed(0)
    start = time.process_time()
    for number in range(samples):
        load(files[number % len(files)])
    return samples / (time.process_time() - start)


def measure(folder: Path, crop: str, samples: int, rounds: int) -> list[str]:
    files, transform = sorted(folder.glob("*/*.jpg")), CROPS[crop]
    peers: list[Callable[[Path], object]] = [
        lambda file: transform(decode_image(str(file), ImageReadMode.RGB)),
        lambda file: v2.functional.pil_to_tensor(transform(Image.open(file).convert("RGB"))),
    ]
    rates = [
        [ours(folder, crop, samples), ours(folder, crop, samples, "turbo")]
        + [theirs(load, files, samples) for load in peers]
        for _ in range(rounds)
    ]
    ratios = [statistics.median(one[own] / max(one[2:]) for one in rates) for own in (0, 1)]
    medians = [statistics.median(column) for column in zip(*rates, strict=True)]
    return [*(f"{rate:,.0f}" for rate in medians), *(f"{ratio:.2f}x" for ratio in ratios)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    if not PHOTOS:
        sys.exit("the photographs are missing: install mate-backgrounds")
    torch.set_num_threads(1)
    print(f"torchvision {torchvision.__version__}, PyTorch with {torch.backends.cpu.get_cpu_capability()}")
    with tempfile.TemporaryDirectory() as work:
        Path(work, "scratch").mkdir()
        contenders = ("ddpnode", "Without our decoder", "torchvision", "With Pillow")
        head("Photographs", "Mean kB", "Crop", *contenders, "Speed-up", "Without our decoder")
        for number, (name, (make, samples)) in enumerate(SETS.items()):
            folder = Path(work, str(number))
            (folder / "nature").mkdir(parents=True)
            for photo in PHOTOS:
                make(photo, folder / "nature" / photo.name)
            size = statistics.mean(file.stat().st_size for file in folder.glob("*/*"))
            row(name, round(size / 1000), "random", *measure(folder, "random", samples, rounds))
            row("", "", "center", *measure(folder, "center", samples // 4, rounds))

        print("\nHow far the pixels are from torchvision's:", flush=True)
        compare = Path(__file__).resolve().parents[1] / "tests/images/compare.py"
        subprocess.run([PEER, compare, *sorted(Path(work).glob("[02]/nature/*.jpg"))], check=True)


if __name__ == "__main__":
    main()
