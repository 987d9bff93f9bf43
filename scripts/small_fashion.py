#!/usr/bin/env python3
"""Makes a small stand-in for Fashion-MNIST, in its format: ten noisy patterns.

usage: small_fashion.py FOLDER [TRAINING_IMAGES]
"""

import gzip
import random
import struct
import sys
from pathlib import Path

SIDE = 28
CLASSES = 10


def pattern(label: int) -> list[int]:
    """Stripes, whose direction and width tell the class."""
    across, width = label % 2, 2 + label // 2
    return [(x if across else y) // width % 2 * 80 for y in range(SIDE) for x in range(SIDE)]


def write_idx(path: Path, shape: tuple[int, ...], values: bytes) -> None:
    header = struct.pack(f">{1 + len(shape)}I", 0x800 + len(shape), *shape)
    path.write_bytes(gzip.compress(header + values, compresslevel=1, mtime=0))


def write_split(folder: Path, split: str, count: int) -> None:
    chance = random.Random(split)
    patterns = [pattern(label) for label in range(CLASSES)]
    labels = bytes(chance.randrange(CLASSES) for _ in range(count))
    pixels = bytes(
        value + noise * 2 // 3
        for label in labels
        for value, noise in zip(patterns[label], chance.randbytes(SIDE * SIDE), strict=True)
    )
    write_idx(folder / f"{split}-images-idx3-ubyte.gz", (count, SIDE, SIDE), pixels)
    write_idx(folder / f"{split}-labels-idx1-ubyte.gz", (count,), labels)


def main(arguments: list[str]) -> None:
    if len(arguments) not in (1, 2) or not all(word.isdigit() for word in arguments[1:]):
        sys.exit(__doc__)
    folder = Path(arguments[0])
    count = int(arguments[1]) if arguments[1:] else 6000
    folder.mkdir(parents=True, exist_ok=True)
    write_split(folder, "train", count)
    write_split(folder, "t10k", max(1, count // 6))


if __name__ == "__main__":
    main(sys.argv[1:])
