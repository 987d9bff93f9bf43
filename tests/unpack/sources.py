#!/usr/bin/env python3
"""The kinds of source that people download, each staged or refused with its cause."""

import io
import os
import pickle
import struct
import sys
import tarfile
import zipfile
import zlib

from casekit import DDPNODE, Case, flipped, main, member, pipe, save, tar, zipped
from samples import GZ, NESTED, QUIET, TAR, TEXT, TREE, ZIP, file, folder, shell

LONG = {f"{'a' * 90}/{'b' * 90}.jpg": b"x"}
ACCENTS = {"caf\u00e9/1": b"a", "cafe\u0301/1": b"b", "\u1100\u1162/\U0001f408": TEXT, "empty": b"", "plain": b"c"}
INNER_GZ = {"s1/m.nii.gz": pipe("gzip", TEXT)}
SKIPPABLE = struct.pack("<II", 0x184D2A53, 4) + b"note"
NAMES = {"café/猫.jpg": b"x", "a b/-rf": b"y", 'new\nline $(x) "q"': b"z"}
ONE = {"one": b"1"}
LATIN1 = {os.fsdecode(b"caf\xe9.jpg"): b"x"}
APPLE_DOUBLE = b"\0\5\x16\7" + bytes(78)
APPLE = {"__MACOSX/d/._labels.csv": APPLE_DOUBLE, "d/._empty": APPLE_DOUBLE, "d/.DS_Store": b"\0\0\0\1Bud1"}
CLASSES = {"n01.tar": tar({"1.jpg": b"a"}), "n02.tar": tar({"2.jpg": b"b"})}
TORCH = zipped({"checkpoint/data.pkl": b"x"})
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 999\n"
SHIFT_JIS = "表示".encode("cp932")  # the second byte is that of a backslash
SYMLINK, HARD_LINK = tarfile.SYMTYPE, tarfile.LNKTYPE


def outside_through(*links):
    return Case(save("d.tar", tar(member("l", SYMLINK, os.getcwd() + "/outside"), *links)), says="symbolic link")


def pzstd_frames():
    frames = [pipe("zstd", TAR[at : at + 150_000]) for at in range(0, len(TAR), 150_000)]
    return Case(save("d.tar.zst", b"".join(struct.pack("<III", 0x184D2A50, 4, len(f)) + f for f in frames)), TREE)


def has_safe_modes(root):
    modes = {path.name: path.stat().st_mode & 0o7700 for path in root.rglob("*")}
    return modes == {"ro": 0o700, "suid": 0o700, "secret": 0o400}


def sized(name, kind, size, content=b"", target="", form=tarfile.USTAR_FORMAT):
    """A tar entry that states a size, whether or not content follows."""
    info = member(name, kind, target)
    info.size = size
    return info.tobuf(form) + content + bytes(-len(content) % 512)


def windows_zip(encoding, *names):
    """Has no UTF-8 flag. The names are those of files, with backslashes between folders."""
    stand_ins = {chr(ord("Q") + n) * len(name.encode(encoding)): name for n, name in enumerate(names)}
    data = zipped(dict.fromkeys(stand_ins, b"x"), system=0)
    for stand_in, name in stand_ins.items():
        data = data.replace(stand_in.encode(), name.encode(encoding))
    return file("d.zip", data, {os.fsdecode(name.replace("\\", "/").encode(encoding)): b"x" for name in names})


def backslashes_in(half, system):
    """Half 0 has the members, and half 1 the directory."""
    data = zipped(TREE, system)
    halves = [data[: data.index(b"PK\1\2")], data[data.index(b"PK\1\2") :]]
    for name in TREE:
        halves[half] = halves[half].replace(name.encode(), name.replace("/", "\\").encode())
    return file("d.zip", b"".join(halves), TREE)


def two_spellings(where):
    """Half 0 has the member, and half 1 the directory. Those in `where` have Info-ZIP's field for the true name."""
    halves = []
    for half, stand_in in enumerate([b"caf_.txt", b"caf\x82.txt"]):
        info = zipfile.ZipInfo("QQQQQQQQ")
        field = struct.pack("<BI", 1, zlib.crc32(stand_in)) + "café.txt".encode()
        info.extra = struct.pack("<HH", 0x7075 if str(half) in where else 0x6666, len(field)) + field
        with zipfile.ZipFile(out := io.BytesIO(), "w") as archive:
            archive.writestr(info, b"x")
        data = out.getvalue().replace(b"QQQQQQQQ", stand_in)
        halves.append(data[data.index(b"PK\1\2") :] if half else data[: data.index(b"PK\1\2")])
    return file("d.zip", b"".join(halves), {"café.txt": b"x"})


def old_torch_save(protocol):
    data = pickle.dumps(0x1950A86A20F9469CFC6C, protocol) + pickle.dumps(1001, protocol) + TEXT
    return file("step_9.tar", data, {"step_9.tar": data})


def inner_links(*entries, tree, says=QUIET):
    return file("d.tar", tar(*entries), tree, says, NESTED)


def xz_with_huge_dictionary():
    data = pipe("xz -T1", TEXT)
    block_header = data[12:16] + bytes([38]) + data[17:20]
    return data[:12] + block_header + struct.pack("<I", zlib.crc32(block_header)) + data[24:]


def without_memory(name, make):
    return lambda: Case(save(name, make()), says="is out of memory", launcher=["prlimit", f"--as={3 << 29}"])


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
    "an empty tar among tars": file("t.tar", tar(ONE, {"e.tar": tar()}), ONE, flags=NESTED),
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
    "zip of 70,000 entries": file(
        "d.zip", zipped(ONE | {f"__MACOSX/{n}": b"" for n in range(70_000)}), ONE, "skipped 70000"
    ),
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
    "Deflate64": shell("7z a -tzip -mm=Deflate64 ../d.zip d", "d.zip", says="Deflate64"),
    "spanned zip": shell("zip -qr -s 64k ../d.zip d", "d.zip", says="zip -s 0"),
    "a spanned zip's first part": shell("zip -qr -s 64k ../d.zip d", "d.z01", says="zip -s 0"),
    "encrypted zip": shell("zip -qr -P secret ../d.zip d", "d.zip", says="password"),
    "encrypted 7z": shell("7z a -psecret ../d.7z d", "d.7z", says="password"),
    "zip cut short": file("d.zip", ZIP[:-30], says="truncated"),
    "zip with a flipped bit": file("d.zip", flipped(ZIP, 100_000), says="damaged.*cat/1.jpg"),
    "no such file": lambda: Case("d.tar", says="d.tar: No such file"),
    "a URL": lambda: Case("ftp://localhost/d.tar", says="ftp:// are not supported"),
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
    "a server's refusal": file("a.csv.gz", b'{"error":"Repository not found"}', says="not the data.*Repository"),
    "a web page as a plain file": file("a.h5", b"<html><body>Sign in</body></html>", says="web page"),
    "a web page that is meant": file("a.html", b"<html></html>", {"a.html": b"<html></html>"}),
    "a pointer as a plain file": file("a.parquet", POINTER, says="git lfs pull"),
    "a pointer in a folder": lambda: Case(folder({"a.tar": POINTER, **ONE}), says="a.tar is a Git LFS pointer"),
    "a pointer in a tar": file("d.tar", tar({"a.txt": POINTER}), says="a.txt is a Git LFS pointer"),
    "a pointer in a zip": file("d.zip", zipped({"a.jpg": POINTER}), says="a.jpg is a Git LFS pointer"),
    "a pointer that is left out": lambda: Case(folder({"a.bin": POINTER, **ONE}), ONE, QUIET, ["--exclude", "*.bin"]),
    "pointers that are copied": lambda: Case(
        folder({"a.tar": POINTER}), {"a.tar": POINTER}, "warning: .*LFS.*1, such as a.tar", ["--unpack", "never"]
    ),
    "an empty file of data": file("a.h5", b"", says="0 bytes"),
    "links that fan out": shell(
        "for n in $(seq 30); do mkdir $n; ln -s ../$((n - 1)) $n/a; ln -s ../$((n - 1)) $n/b; done; mv d 0",
        "src/30",
        says="fan out",
    ),
    "many links to one folder": shell(
        f'mkdir ../s; {sys.executable} -c \'import os; [os.symlink("../src", f"../s/{{n}}") for n in range(1100)]\'',
        "s",
        {f"{n}/one": b"1" for n in range(1100)},
        start=ONE,
    ),
    **{f"zip with two spellings and a Unicode path in {where}": two_spellings(where) for where in ("01", "0", "1")},
    "links that lead nowhere": file(
        "d.tar", tar(ONE, member("l", SYMLINK, "../blobs/x")), ONE, "warning: .*lead nowhere"
    ),
    "a download that reserved its space": file("d.tar", TAR[:9999].ljust(300 * 10240, b"\0"), says="are zeros"),
    "a tar with large records": shell("tar -b 8192 -cf ../d.tar d", "d.tar", TREE),
    "zip with Shift-JIS names": file(
        "d.zip", zipped({"XXXX/a": b"x"}, system=0).replace(b"XXXX", SHIFT_JIS), {os.fsdecode(SHIFT_JIS) + "/a": b"x"}
    ),
    "a hard link to what is skipped": file(
        "d.tar", tar(ONE, APPLE, member("._b", HARD_LINK, "d/._empty")), ONE, "skipped 4"
    ),
    **{
        f"an old tar's folder of type {kind} with size {size}": file(
            "d.tar", sized("d/", kind, size) + tar({"d/_SUCCESS": b""}, TREE), {"d/_SUCCESS": b"", **TREE}
        )
        for kind, size in [(tarfile.AREGTYPE, 1), (tarfile.REGTYPE, 4096), (tarfile.DIRTYPE, 512)]
    },
    "a folder with a size, last": file(
        "d.tar", tar(ONE)[:1024] + sized("d/", tarfile.AREGTYPE, 99999) + bytes(1024), ONE
    ),
    "a folder with a size before a damaged header": file(
        "d.tar", sized("d/", tarfile.AREGTYPE, 1) + flipped(tar({"a": b""}, TREE), 0), says="damaged"
    ),
    "a folder with content": file("d.tar", sized("e/", tarfile.REGTYPE, 1, b"x") + TAR, TREE, "warning: .*left out"),
    "a zip's folder with content": file("d.zip", zipped(ONE | {"e/": b"x"}), ONE, "warning: .*left out"),
    "a hard link with content": file(
        "d.tar",
        sized("a", tarfile.REGTYPE, 0) + sized("b", HARD_LINK, 3, b"abc", "a", tarfile.PAX_FORMAT) + TAR,
        {"a": b"abc", "b": b"abc", **TREE},
    ),
    "a hard link with a size and no content": file(
        "d.tar",
        sized("a", tarfile.REGTYPE, 3, b"abc") + sized("b", HARD_LINK, 3, target="a") + TAR,
        {"a": b"abc", "b": b"abc", **TREE},
    ),
    **{
        f"zip with {names} in {encoding}": windows_zip(encoding, *names)
        for encoding, *names in [
            ("cp437", "café\\0001.jpg"),
            ("cp850", "été\\Menü\\1.jpg"),
            ("cp1252", "CAFÉ\\1.jpg"),
            ("cp866", "кошки\\1.jpg", "кот.txt"),
            ("utf-8", "猫猫猫\\1.jpg"),
            ("cp932", "表\\パソコン.jpg"),
            ("cp932", "abc表.txt", "folder/1.txt"),
            ("big5", "許功蓋.txt"),
        ]
    },
    **{f"zip with backslashes in half {n} from system {s}": backslashes_in(n, s) for n in (0, 1) for s in (0, 3)},
    "zip with two names for a file": file("d.zip", ZIP.replace(b"cat", b"cow", 1), says="damaged.*differ"),
    **{
        f"7z {options} keeps accents apart": shell(f"7z a {options} ../d.7z .", "d.7z", ACCENTS, start=ACCENTS)
        for options in ["", "-mhc=off -ms=off", "-mf=BCJ2"]
    },
    "zip with bzip2 keeps accents apart": file("d.zip", zipped(ACCENTS, method=zipfile.ZIP_BZIP2), ACCENTS),
    "7z from a pipe, with a name": shell("echo x | 7z a -sia ../d.7z", "d.7z", {"a": b"x\n"}),
    "Deflate64 in a 7z": shell("7z a -m0=Deflate64 ../d.7z d", "d.7z", says="not supported.*unpack it with 7z"),
    "lz4 among skippable frames": file("a.lz4", (SKIPPABLE * 2 + pipe("lz4", TEXT)) * 2 + SKIPPABLE, {"a": TEXT * 2}),
    "junk after a skippable frame": file("a.zst", SKIPPABLE + TEXT, says="damaged"),
    **{
        f"lzma with {settings}": file("d.tar.lzma", pipe(f"xz -F lzma --lzma1=preset=0,{settings}", TAR), TREE)
        for settings in ["lc=4", "lc=0,pb=0", "lc=1,lp=1,pb=0,dict=4KiB", "lc=2,dict=3MiB"]
    },
    **{f"an old torch.save with protocol {n}": old_torch_save(n) for n in range(6)},
    "a symbolic link to an inner gz, before it": inner_links(
        member("s2/m.nii.gz", SYMLINK, "../s1/m.nii.gz"), INNER_GZ, tree={"s1/m.nii": TEXT, "s2/m.nii": TEXT}
    ),
    "links to links to an inner gz": inner_links(
        INNER_GZ,
        member("c.gz", HARD_LINK, "s1/m.nii.gz"),
        member("b.gz", HARD_LINK, "c.gz"),
        member("latest", SYMLINK, "./b.gz"),
        tree=dict.fromkeys(["s1/m.nii", "c", "b", "latest"], TEXT),
    ),
    **{
        f"a link of type {kind} to an inner tar": inner_links(
            {"a.tar": TAR}, member("b.tar", kind, "a.tar"), tree={f"{n}/{k}": v for n in "ab" for k, v in TREE.items()}
        )
        for kind in (SYMLINK, HARD_LINK)
    },
    "a link to an inner gz that is not there": inner_links(
        ONE, member("l", SYMLINK, "l.gz"), tree=ONE, says="lead nowhere"
    ),
    "a file in place of a link to an inner gz": inner_links(
        INNER_GZ, member("l", SYMLINK, "s1/m.nii.gz"), {"l": b"x"}, tree={"s1/m.nii": TEXT, "l": b"x"}
    ),
    "no memory for zstd's window": without_memory("a.zst", lambda: pipe("zstd --long=31", bytes(20 << 20))),
    "no memory for xz's dictionary": without_memory("a.xz", xz_with_huge_dictionary),
}

if __name__ == "__main__":
    main(CASES)
