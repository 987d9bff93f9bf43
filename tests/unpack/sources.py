#!/usr/bin/env python3
"""The kinds of source that people download, each staged or refused with its cause."""

import os
import random
import struct
import tarfile
import zipfile
from functools import partial

from casekit import DDPNODE, Case, flipped, main, member, pipe, save, tar, zipped

TREE = {
    "d/train/cat/1.jpg": random.Random(1).randbytes(200_000),
    "d/train/dog/2.jpg": random.Random(2).randbytes(70_001),
    "d/labels.csv": b"file,label\n" * 9_000,
    "d/empty": b"",
}
TAR = tar(TREE)
GZ = pipe("gzip", TAR)
ZIP = zipped(TREE)
LONG = {f"{'a' * 90}/{'b' * 90}.jpg": b"x"}
NAMES = {"café/猫.jpg": b"x", "a b/-rf": b"y", 'new\nline $(x) "q"': b"z"}
LATIN1 = {os.fsdecode(b"caf\xe9.jpg"): b"x"}
APPLE_DOUBLE = b"\0\5\x16\7" + bytes(78)
APPLE = {"__MACOSX/d/._labels.csv": APPLE_DOUBLE, "d/._empty": APPLE_DOUBLE, "d/.DS_Store": b"\0\0\0\1Bud1"}
CLASSES = {"n01.tar": tar({"1.jpg": b"a"}), "n02.tar": tar({"2.jpg": b"b"})}
TEXT = b'{"a": 1}\n' * 999
TORCH = zipped({"checkpoint/data.pkl": b"x"})
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 999\n"
SHIFT_JIS = "表示".encode("cp932")  # the second byte is that of a backslash
NESTED = ["--unpack", "nested"]
SYMLINK, HARD_LINK = tarfile.SYMTYPE, tarfile.LNKTYPE


def file(name, data, tree=None, says="", flags=(), check=None):
    return lambda: Case(save(name, data), tree, says, list(flags), check)


def folder(tree):
    for name, data in tree.items():
        save(f"src/{name}", data)
    return "src"


def shell(command, source, tree=None, says="", start=TREE, flags=(), check=None):
    """Runs `command` in a folder src that holds `start`."""

    def make():
        pipe(f"cd {folder(start)} && {command}")
        return Case(source, tree, says, list(flags), check)

    return make


def parts(data, names, given=0, missing=None, says=""):
    size = -(-len(data) // len(names))
    for number, name in enumerate(names):
        if number != missing:
            save(name, data[number * size : (number + 1) * size])
    return Case(names[given], None if says else TREE, says)


def outside_through(*links):
    return Case(save("d.tar", tar(member("l", SYMLINK, os.getcwd() + "/outside"), *links)), says="symbolic link")


def pzstd_frames():
    frames = [pipe("zstd", TAR[at : at + 150_000]) for at in range(0, len(TAR), 150_000)]
    return Case(save("d.tar.zst", b"".join(struct.pack("<III", 0x184D2A50, 4, len(f)) + f for f in frames)), TREE)


def has_safe_modes(root):
    modes = {path.name: path.stat().st_mode & 0o7700 for path in root.rglob("*")}
    return modes == {"ro": 0o700, "suid": 0o700, "secret": 0o400}


def lettered(prefix, count=4):
    return [f"{prefix}a{letter}" for letter in "abcdef"[:count]]


CASES = {
    "folder": lambda: Case(folder({**TREE, **NAMES, **LATIN1}) + "/./", {**TREE, **NAMES, **LATIN1}),
    "folder of links": shell(
        "mkdir ../s && ln -s ../src/d ../s/d", "s", TREE, check=lambda root: not (root / "d").is_symlink()
    ),
    "folder with a FIFO": shell(
        "mkfifo fifo && mkdir void", "src", TREE, "skipped 1", check=lambda r: (r / "void").is_dir()
    ),
    "folder with a broken link": shell("ln -s gone d/l", "src", says="d/l is a broken symbolic link"),
    "folder with a loop": shell("ln -s .. d/train/up", "src", says="up is a symbolic link .* loop"),
    "unreadable file": shell("chmod 0 d/labels.csv", "src", says="labels.csv: Permission denied"),
    "ImageNet's layout": lambda: Case(
        folder({"train.tar": tar(CLASSES)}), {"train/n01/1.jpg": b"a", "train/n02/2.jpg": b"b"}, flags=NESTED
    ),
    "folder of shards": lambda: Case(folder(CLASSES), CLASSES),
    **{
        f"tar{suffix}": file(f"d.tar{suffix}", pipe(tool, TAR), TREE)
        for suffix, tool in [("", "cat"), (".GZ", "gzip"), (".zst", "zstd"), (".xz", "xz"), (".bz2", "bzip2")]
    },
    **{
        f"{tool} in two members": file("d.tgz", pipe(tool, TAR[:50_000]) + pipe(tool, TAR[50_000:]), TREE)
        for tool in ["gzip", "zstd", "xz", "bzip2", "lz4"]
    },
    **{
        f"{tool} cut short": file("d.tgz", pipe(tool, TAR)[:-3], says="truncated")
        for tool in ["gzip", "zstd", "xz", "bzip2", "lz4"]
    },
    **{
        f"{tool} with a flipped bit": file("d.tgz", flipped(pipe(tool, TAR), 100_000), says="damaged")
        for tool in ["gzip", "zstd", "xz", "bzip2", "lz4"]
    },
    **{f"{name} tar": shell(f"tar -H {name} -cf ../d.tar ./d", "d.tar", TREE) for name in ["v7", "ustar", "posix"]},
    **{
        f"sparse file, {form}": shell(
            "for i in $(seq 30); do truncate -s +65535 s; echo >>s; done; truncate -s +1M s; "
            f"tar -S {form} -cf ../s.tar s",
            "s.tar",
            {"s": (bytes(65535) + b"\n") * 30 + bytes(1 << 20)},
        )
        for form in ["-H gnu", *(f"-H pax --sparse-version={version}" for version in ["0.0", "0.1", "1.0"])]
    },
    **{f"long names {n}": file("d.tar", tar(LONG, format=n), LONG) for n in range(3)},
    "git archive": file("d.tar", tar(TREE, format=tarfile.PAX_FORMAT, pax_headers={"comment": "0" * 40}), TREE),
    "incremental tar with a label": shell("tar -V label -g ../state -cf ../d.tar d", "d.tar", TREE),
    "Latin-1 names": file("d.tar", tar(LATIN1), LATIN1),
    "Latin-1 names in pax": file("d.tar", tar(LATIN1, format=tarfile.PAX_FORMAT), LATIN1),
    "absolute names": file("d.tar", tar({"/abs//x": b"x"}), {"abs/x": b"x"}),
    "a tar that starts like a zip": file("d.tar", tar({"PK\3\4": b"x"}), {"PK\3\4": b"x"}),
    "an empty tar": file("d.tar", tar(), {}),
    "a plain tar named .tar.gz": file("d.tar.gz", TAR, TREE),
    "a zip named .tar.gz": file("d.tar.gz", ZIP, TREE),
    "a tar.gz named .zip": file("d.zip", GZ, TREE),
    "a tar.gz named .gz": file("d.gz", GZ, TREE),
    "gzip twice": file("d.tar.gz", pipe("gzip", GZ), TREE),
    "gzip with a name and padding": shell(
        "tar -cf ../d.tar d; gzip ../d.tar; truncate -s +999 ../*.gz", "d.tar.gz", TREE
    ),
    "pzstd frames": pzstd_frames,
    "zstd --long=31": file("d.tar.zst", pipe("zstd --long=31", TAR), TREE),
    "ddpnode pack": shell(f"{DDPNODE} pack . ../d.tar.zst 2>&1", "d.tar.zst", {**TREE, **LONG}, start={**TREE, **LONG}),
    "two tars joined": file("d.tar", TAR + tar({"e": b"x"}), {**TREE, "e": b"x"}),
    "a name stored twice": file("d.tar", tar(TREE, {"d/labels.csv": b"new"}), {**TREE, "d/labels.csv": b"new"}),
    "hard links": file(
        "d.tar",
        tar({"a": b"1"}, member("b", HARD_LINK, "./a"), member("a", HARD_LINK, "a"), {"a": b"2"}),
        {"a": b"2", "b": b"1"},
    ),
    "symbolic links": file(
        "d.tar",
        tar(member("l", SYMLINK, "a"), {"a": b"1"}, member("gone", SYMLINK, "/nowhere")),
        {"a": b"1", "l": b"1"},
        check=lambda root: os.readlink(root / "gone") == "/nowhere",
    ),
    "a file in place of a link": lambda: Case(
        save("d.tar", tar(member("l", SYMLINK, os.getcwd() + "/outside/x"), {"l": b"x"})), {"l": b"x"}
    ),
    "devices": file("d.tar", tar(TREE, member("c", tarfile.CHRTYPE), member("p", tarfile.FIFOTYPE)), TREE, "skipped 2"),
    "modes": file(
        "d.tar",
        tar(
            member("ro", tarfile.DIRTYPE, mode=0o555),
            member("ro/suid", tarfile.REGTYPE, mode=0o6755),
            member("ro/secret", tarfile.REGTYPE, mode=0),
        ),
        {"ro/suid": b"", "ro/secret": b""},
        check=has_safe_modes,
    ),
    "tar from macOS": file("d.tar", tar(TREE, APPLE, {"._mine": b"data"}), {**TREE, "._mine": b"data"}, "skipped 3"),
    "zip from macOS": file("d.ZIP", zipped({**TREE, **APPLE}), TREE, "skipped 3"),
    "zip with backslashes": file("d.zip", zipped({"a\\": b"", "a\\b\\1.jpg": b"x"}, system=0), {"a/b/1.jpg": b"x"}),
    "zip with UTF-8 names": file("d.zip", zipped(NAMES), NAMES),
    "zip with bzip2": file("d.zip", zipped({**TREE, **NAMES}, method=zipfile.ZIP_BZIP2), {**TREE, **NAMES}),
    "zip of 70,000 entries": file("d.zip", zipped({f"__MACOSX/{n}": b"" for n in range(70_000)}), {}, "skipped 70000"),
    "zip written to a pipe": shell("zip -qr - d | cat >../d.zip", "d.zip", TREE),
    "Zip64": shell("zip -qr -fz ../d.zip d", "d.zip", TREE),
    "zip with a link": shell("ln -s d/empty l && zip -qry ../d.zip .", "d.zip", {**TREE, "l": b""}),
    "self-extracting zip": file("d.zip", b"#!/bin/sh\nexit\n" + ZIP, TREE),
    "7z": shell("7z a ../d.7z .", "d.7z", {**TREE, "é猫": b"x"}, start={**TREE, "é猫": b"x"}),
    "one compressed file": file("a.jsonl.zst", pipe("zstd", TEXT), {"a.jsonl": TEXT}),
    "one empty compressed file": file("a.gz", pipe("gzip"), {"a": b""}),
    "a file that the browser decompressed": file("a.jsonl.gz", TEXT, {"a.jsonl": TEXT}),
    "one plain file": file("a.h5", GZ, {"a.h5": GZ}),
    "a model named .pth.tar": file("best.pth.tar", ZIP, {"best.pth.tar": ZIP}),
    "a compressed model": file("w.npz.gz", pipe("gzip", ZIP), {"w.npz": ZIP}),
    "a tar kept whole": file("s.tar", TAR, {"s.tar": TAR}, flags=["--unpack", "never"]),
    "a tar of tars": file("t.tar", tar(CLASSES), {"n01/1.jpg": b"a", "n02/2.jpg": b"b"}, flags=NESTED),
    "a bad tar among tars": file("t.tar", tar({"n.tar": TAR[:1000]}), says="in n.tar: it is truncated", flags=NESTED),
    "parts .aa": partial(parts, GZ, lettered("d.tar.gz.")),
    "parts .partaa, given the third": partial(parts, TAR, lettered("d.tar.part"), 2),
    "parts .001 of a zip": partial(parts, ZIP, [f"d.zip.{n:03}" for n in range(1, 13)]),
    "parts .part-00": partial(parts, GZ, [f"d.tgz.part-{n:02}" for n in range(3)]),
    "parts .1 to .12": partial(parts, GZ, [f"d.tgz.{n}" for n in range(1, 13)]),
    "parts past 89": shell("tar -cf - d | split -d -b 3000 - ../d.tar.", "d.tar.00", TREE),
    "parts of a 7z": shell("7z a -v100k ../d.7z d", "d.7z.001", TREE),
    "no part after all": file("d.tar.sig", b"x", {"d.tar.sig": b"x"}),
    "the first part missing": partial(parts, GZ, lettered("d.tgz."), 1, 0, r"d\.tgz\.aa is missing"),
    "a part missing": partial(parts, GZ, lettered("d.tgz."), 0, 1, r"d\.tgz\.ab is missing"),
    "the last part missing": partial(parts, GZ, lettered("d.tgz."), 0, 3, r"truncated.*d\.tgz\.ac"),
    "Deflate64": shell("7z a -tzip -mm=Deflate64 ../d.zip d", "d.zip", says="Deflate64"),
    "spanned zip": shell("zip -qr -s 64k ../d.zip d", "d.zip", says="zip -s 0"),
    "a spanned zip's first part": shell("zip -qr -s 64k ../d.zip d", "d.z01", says="zip -s 0"),
    "encrypted zip": shell("zip -qr -P secret ../d.zip d", "d.zip", says="password"),
    "encrypted 7z": shell("7z a -psecret ../d.7z d", "d.7z", says="password"),
    "zip cut short": file("d.zip", ZIP[:-30], says="truncated"),
    "zip with a flipped bit": file("d.zip", flipped(ZIP, 100_000), says="damaged.*cat/1.jpg"),
    "no such file": lambda: Case("d.tar", says="d.tar: No such file"),
    "a URL": lambda: Case("s3://bucket/d.tar", says="s3:// are not supported"),
    "zero bytes": file("d.tar.gz", b"", says="0 bytes"),
    "nothing but zeros": file("d.tar", bytes(100_000), says="zeros"),
    "a web page": file("d.zip", b"\n<!DOCTYPE html><title>Quota exceeded</title>", says="web page"),
    "a web page as a compressed file": file("a.csv.gz", b"<html><body>Sign in</body></html>", says="web page"),
    "a Git LFS pointer": file("d.tar.zst", b"version https://git-lfs.github.com/spec/v1\n", says="git lfs pull"),
    "tar cut between files": file("d.tar", TAR[:200_704], says="truncated.*--allow-unterminated"),
    "the same, accepted": file("d.tar", tar({"a": b"x"})[:1024], {"a": b"x"}, flags=["--allow-unterminated"]),
    "tar cut inside a file": file("d.tar", TAR[:9999], says="truncated", flags=["--allow-unterminated"]),
    "a name with ..": file("d.tar", tar({"a/../../../../../../outside/x": b"x"}), says="could land"),
    "a zip name with ..": file("d.zip", zipped({"..\\x": b"x"}, system=0), says="could land"),
    "a hard link to outside": file("d.tar", tar(member("l", HARD_LINK, "/etc/passwd")), says="no file in the tree"),
    "a write through a link": lambda: outside_through({"l/x": b"x"}),
    "a link through a link": lambda: outside_through(member("l/x", SYMLINK, "y")),
    "a file and a folder": file("d.tar", tar({"a": b"", "a/b": b""}), says="both a file and a folder"),
    **{
        f"{tool} with an empty stream and padding between two": file(
            "a.gz", pipe(tool, TEXT) + pipe(tool) + bytes(100) + pipe(tool, TEXT) + b"\n", {"a": TEXT * 2}
        )
        for tool in ["gzip", "zstd", "bzip2", "lz4"]
    },
    **{
        f"{tool} whose second stream is {fault}": file("a.gz", pipe(tool, TEXT) + second, says="damaged|truncated")
        for tool in ["gzip", "zstd", "xz", "bzip2", "lz4"]
        for fault, second in [("cut", pipe(tool, TEXT)[:3]), ("flipped", flipped(pipe(tool, TEXT), 0))]
    },
    "lz4 with large blocks": file("a.lz4", pipe("lz4 -B7", b"x" + TAR * 30), {"a": b"x" + TAR * 30}),
    "tar.lzma": file("d.tar.lzma", pipe("xz -F lzma", TAR), TREE),
    "data that starts like lzma": file("a.bin.gz", pipe("gzip", b"]" + bytes(99)), {"a.bin": b"]" + bytes(99)}),
    "a URL's query in the name": file("d.zip?dl=1", ZIP, TREE),
    "a tar of a model's files": file("model.ckpt.tar.gz", GZ, TREE),
    "a model named .tar": file("checkpoint.tar", TORCH, {"checkpoint.tar": TORCH}),
    "7z from a pipe": shell(
        "tar -cf - d | 7z a -si ../d.tar.7z", "d.tar.7z", {f"d/{n}": v for n, v in TREE.items()}, flags=NESTED
    ),
    "a rar": file("d.rar", b"Rar!", {"d.rar": b"Rar!"}, "warning: .* not unpacked"),
    **{
        f"parts {form}": partial(parts, GZ, [form.format(counter) for counter in counters.split()])
        for form, counters in {
            "d.tar.gz{}": "aa ab ac",
            "d.tar.gz.{}": "a b c",
            "d.tar.gz.x{}": "aa ab ac",
            "d.tgz.split.{}": "aa ab ac",
            "d.tgz.chunk_{}": "000 001 002",
            "d.tgz.part{}of3": "1 2 3",
            "d.tgz.{}-of-00003": "00001 00002 00003",
            "d.tgz.{}.part": "00 01 02",
            "wav_part{}": "aa ab ac",
        }.items()
    },
    "parts in a folder": lambda: Case(
        folder({"s/d.tgz.aa": GZ[:999], "s/d.tgz.ab": GZ[999:], "s/d.tgz.md5": b"x"}),
        {"s/d.tgz.md5": b"x", **{f"s/d/{name}": data for name, data in TREE.items()}},
        flags=NESTED,
    ),
    "the name of the whole": lambda: Case(folder({"d.tgz.aa": GZ}) + "/d.tgz", says=r"name one of them: d\.tgz\.aa"),
    "copies by wget": lambda: Case(folder({f"a.gz.{n}": pipe("gzip", TEXT) for n in (1, 2)}) + "/a.gz.2", {"a": TEXT}),
    "a server's refusal": file("a.csv.gz", b'{"error":"Repository not found"}', says="not the data.*Repository"),
    "a web page as a plain file": file("a.h5", b"<html><body>Sign in</body></html>", says="web page"),
    "a web page that is meant": file("a.html", b"<html></html>", {"a.html": b"<html></html>"}),
    "a pointer as a plain file": file("a.parquet", POINTER, says="git lfs pull"),
    "pointers in a folder": lambda: Case(
        folder({"a.tar": POINTER}), {"a.tar": POINTER}, "warning: .*LFS.*1, such as a.tar"
    ),
    "links that lead nowhere": file("d.tar", tar(member("l", SYMLINK, "../blobs/x")), {}, "warning: .*lead nowhere"),
    "a download that reserved its space": file("d.tar", TAR[:9999].ljust(300 * 10240, b"\0"), says="are zeros"),
    "a tar with large records": shell("tar -b 8192 -cf ../d.tar d", "d.tar", TREE),
    "junk in a tar's last record": file("d.tar", tar({"a": b"x"})[:2048].ljust(10240, b"j"), {"a": b"x"}),
    "a damaged tar after another": file("d.tar", TAR + flipped(TAR, 0), says="follow its end marker"),
    "a zip with a line end": file("d.zip", ZIP + b"\r\n", TREE),
    "zip with Shift-JIS names": file(
        "d.zip", zipped({"XXXX/a": b"x"}, system=0).replace(b"XXXX", SHIFT_JIS), {os.fsdecode(SHIFT_JIS) + "/a": b"x"}
    ),
    "a hard link to what is skipped": file("d.tar", tar(APPLE, member("._b", HARD_LINK, "d/._empty")), {}, "skipped 4"),
}

if __name__ == "__main__":
    main(CASES)
