#!/usr/bin/env python3
"""Files that were cut into parts are joined where their names say so. Where they do not, one part is refused."""

from functools import partial
from pathlib import Path

from casekit import Case, main, pipe, save
from samples import GZ, NESTED, QUIET, TAR, TEXT, TREE, ZIP, file, folder, shell


def parts(data, names, given=0, missing=None, says=""):
    size = -(-len(data) // len(names))
    for number, name in enumerate(names):
        if number != missing:
            save(name, data[number * size : (number + 1) * size])
    return Case(names[given], None if says else TREE, says)


def lettered(prefix, count=4):
    return [f"{prefix}a{letter}" for letter in "abcdef"[:count]]


def unclear(names, given=0, data=GZ):
    parts(data, names)
    other = names[1] if given == 0 else names[0]
    return Case(names[given], says=f"error: .*parts, with {other}.*--join.*--unpack never")


def no_part(names):
    parts(TEXT, names)
    return Case(names[1], {names[1]: Path(names[1]).read_bytes()}, QUIET)


def beside(other, names, says=""):
    save(other, b"x")
    return parts(GZ, names, says=says)


def in_folder(names, others=()):
    parts(GZ, [f"src/{name}" for name in names])
    kept = dict.fromkeys(others, b"x")
    return Case(folder(kept), {**kept, **{f"d/{name}": data for name, data in TREE.items()}}, QUIET, NESTED)


HEX = [f"d.tar.gz.{n:02x}" for n in range(180)]
UNPADDED = [f"d.tar.gz.part{n}" for n in range(1, 13)]

CASES = {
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
    "the name of the whole": lambda: Case(folder({"d.tgz.aa": GZ}) + "/d.tgz", says=r"d\.tgz: No such file"),
    "copies by wget": lambda: Case(folder({f"a.gz.{n}": pipe("gzip", TEXT) for n in (1, 2)}) + "/a.gz.2", {"a": TEXT}),
    "the last of a stated total missing": partial(
        parts, GZ, [f"d.tgz.part{n}of3" for n in (1, 2, 3)], 0, 2, r"d\.tgz\.part3of3 is missing"
    ),
    "parts beside a signature": partial(beside, "d.tgz.sig", lettered("d.tgz.")),
    "parts beside another counter": partial(
        beside, "d.tgz.017", ["d.tgz.001", "d.tgz.002"], r"d\.tgz\.003 is missing, or d\.tgz\.017 is no part.*--join"
    ),
    "given a part past yz": shell("tar -cf - d | split -b 500 - ../d.tar.", "d.tar.zaab", TREE),
    "parts past yz": shell("tar -cf - d | split -b 500 - ../d.tar.", "d.tar.aa", TREE),
    **{f"hex parts, given {HEX[n]}": partial(parts, GZ, HEX, n) for n in (0, 0x0B, 0xAB)},
    "a hex part missing": partial(parts, GZ, HEX[:18], 0, 10, r"gz\.0a is missing"),
    "the last of ten unpadded parts": partial(parts, GZ, UNPADDED[:10], 9),
    "unpadded parts in a folder": partial(in_folder, UNPADDED),
    "hex parts in a folder": partial(in_folder, HEX[:18]),
    "parts in a folder beside their checksums": partial(in_folder, UNPADDED, [f"{name}.md5" for name in UNPADDED]),
    **{
        f"unclear parts {names}, given number {given}": partial(unclear, names.split(), given)
        for names in [
            "d.001 d.002 d.003",
            "xaa xab xac",
            "d.tar.gz.sf-part1 d.tar.gz.sf-part2 d.tar.gz.sf-part3",
            "model.bin.00 model.bin.01 model.bin.02",
            "d.1of3 d.2of3 d.3of3",
            "x00 x01 x02",
            "d_00.bin d_01.bin d_02.bin",
            "data_aa data_ab data_ac",
            "data_part1 data_part2 data_part3",
        ]
        for given in (0, 2)
    },
    **{
        f"text in {names}": partial(unclear, names.split(), 1, TEXT)
        for names in ["xaa xab", "d.000 d.001", "d.csv.part1 d.csv.part2"]
    },
    **{
        f"{names} are no parts": partial(no_part, names.split())
        for names in ["fold1 fold2", "part-00000 part-00001", "d_0.bin d_1.bin", "d.aa d.txt d.ab"]
    },
    "checkpoints are no parts": lambda: Case(folder({"c.1": ZIP, "c.2": ZIP}) + "/c.2", {"c.2": ZIP}, QUIET),
    "shards are no parts": lambda: Case(folder({"s0.csv": TEXT, "s1.csv": b"x"}) + "/s0.csv", {"s0.csv": TEXT}, QUIET),
    "archives are no parts": lambda: Case(folder({"s0.tar": TAR, "s1.tar": TAR}) + "/s0.tar", TREE, QUIET),
    "a part copied on purpose": lambda: Case(
        folder({"xaa": b"a", "xab": b"b"}) + "/xaa", {"xaa": b"a"}, QUIET, ["--unpack", "never"]
    ),
}

if __name__ == "__main__":
    main(CASES)
