#!/usr/bin/env python3
"""The training time that a failure costs, beside a tuned torchrun. Needs root.

The job has 3 hosts of one rank, and a step is an all-reduce and a sleep of 0.1 s. Both launchers may
restart. torchrun gets a process group with a time-out of 30 s, and a store that each attempt makes anew.
"""

import argparse
import contextlib
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

from cluster import shell, within_cluster
from report import head, row

SCRIPT = [sys.executable, str(Path(__file__).resolve()), "--call"]
STEPS = Path("/mnt/run/steps")
TABLES = {  # with the number of spares
    "kill": ("A rank is killed", 0),
    "freeze": ("A rank freezes", 0),
    "crash": ("A node loses power, and two go on", 0),
    "spare": ("A node loses power, and a spare takes over", 1),
    "series": ("A fault each two minutes, with 400 MB of state", 1),
}
SAVE_EVERY = 100
# The cluster's rsh ends with its host, which would give the news away. A real ssh hears nothing.
SSH = '#!/bin/bash\nrsh "$@" || { code=$?; ((code != 137)) || exec sleep 9999; exit $code; }\n'


def rank(saver: str) -> None:
    """Without a `saver`, this is a script that knows nothing of ddpnode and has no state."""
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo", timeout=timedelta(seconds=30))
    torch.manual_seed(0)
    model = torch.nn.Sequential(*(torch.nn.Linear(1000, 1000, bias=False) for _ in range(100 * (saver != "none"))))
    step, future = 0, None
    if saver == "ddpnode":
        import ddpnode

        checkpoints = ddpnode.Checkpointer("/mnt/shared/run", every_steps=SAVE_EVERY, keep=2, preemption=True)
        checkpoints.track(model=model)
        step = checkpoints.restore()
    if saver == "dcp":
        import torch.distributed.checkpoint as dcp

        group = dist.new_group(timeout=timedelta(seconds=30))
        newest = [max((int(one.parent.name) for one in Path("/mnt/shared").glob("*/.metadata")), default=0)]
        dist.broadcast_object_list(newest)
        if step := newest[0]:
            dcp.load(model.state_dict(), checkpoint_id=f"/mnt/shared/{step}")
    with STEPS.open("a", buffering=1) as log:
        while True:
            time.sleep(0.1)
            dist.all_reduce(torch.ones(1))
            step += 1
            log.write(f"{time.monotonic()} {step} {os.getpid()} {os.uname().nodename} {dist.get_rank()}\n")
            if saver == "ddpnode" and checkpoints.due(step):
                checkpoints.save(step)
            if saver == "dcp" and step % SAVE_EVERY == 0:
                if future:
                    future.result()
                future = dcp.async_save(model.state_dict(), checkpoint_id=f"/mnt/shared/{step}", process_group=group)


def steps() -> list[tuple[float, int, int, str, int]]:
    lines = [line.split() for line in STEPS.read_text().split("\n")[:-1]]
    return [(float(moment), int(step), int(pid), host, int(number)) for moment, step, pid, host, number in lines]


class Job:
    """A launcher on node0, which no fault hits. On a spare, torchrun's agent is started at the fault."""

    def __init__(self, launcher: str, saver: str) -> None:
        self.launcher, self.command = launcher, [*SCRIPT, "rank", saver]
        self.hosts = int(shell("ls /mnt/run/node*.pid | wc -l"))
        self.agents = 0
        self.nodes = "3" if self.hosts > 3 else "2:3"
        STEPS.touch()
        Path("/mnt/run/names").write_text("".join(f"node{host}\n" for host in range(self.hosts)))
        Path("/mnt/bin/ssh").write_text(SSH)
        Path("/mnt/bin/ssh").chmod(0o755)
        if launcher == "ddpnode":
            options = f"--hostfile /mnt/run/names --mpi none --nnodes {self.nodes} --max-restarts 99 --"
            self.start(0, ["ddpnode", "run", *options.split()])
        for _ in range(3):
            self.add_agent()
        self.await_training(set())

    def start(self, host: int, launcher: list[str]) -> None:
        environment = os.environ | {"OMP_NUM_THREADS": "1", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
        subprocess.Popen(["on", f"node{host}", *launcher, *self.command], stdout=sys.stderr, env=environment)

    def add_agent(self) -> None:
        if self.launcher == "torchrun" and self.agents < self.hosts:
            options = f"--nnodes={self.nodes} --max-restarts=99 --rdzv-backend=c10d --rdzv-endpoint=node0 --no-python"
            self.start(self.agents, [sys.executable, "-m", "torch.distributed.run", *options.split()])
            self.agents += 1

    def await_training(self, old: set[int]) -> float:
        """The time of the first step of a process that is not `old`."""
        deadline = time.monotonic() + 280
        while not (times := [moment for moment, _, pid, *_ in steps() if pid not in old]):
            if time.monotonic() > deadline:
                sys.exit(f"{self.launcher} does not train")
            time.sleep(0.5)
        return times[0]

    def strike(self, fault: str) -> float:
        """The seconds until it trains again."""
        before = steps()
        _, _, pid, host, _ = next(one for one in reversed(before) if one[3] != "node0")
        start = time.monotonic()
        if fault in ("crash", "spare"):
            shell(f"crash {host}")
            self.add_agent()
        else:
            os.kill(pid, signal.SIGKILL if fault == "kill" else signal.SIGSTOP)
        return self.await_training({one[2] for one in before}) - start


def single(launcher: str, fault: str) -> None:
    job = Job(launcher, "none")
    time.sleep(3)
    print(job.strike(fault))


def series(launcher: str, seed: str) -> None:
    """Prints the time that is lost for each fault, with the steps that were done twice and the pauses for saving."""
    chance = random.Random(seed)
    faults = chance.sample(["kill", "freeze", "crash"], 3)
    shell("meter set host_rate 50000000; meter set latency_us 200")
    job = Job(launcher, "ddpnode" if launcher == "ddpnode" else "dcp")
    start = time.monotonic()
    for number, fault in enumerate(faults):
        time.sleep(max(0, start + 120 * number + chance.uniform(20, 50) - time.monotonic()))
        job.strike(fault)
    time.sleep(max(0, start + 120 * len(faults) - time.monotonic()))
    own = [(moment, step) for moment, step, _, _, number in steps() if number == 0]
    pace = statistics.median(after[0] - before[0] for before, after in zip(own, own[1:], strict=False))
    print((own[-1][0] - own[0][0] - pace * (own[-1][1] - own[0][1])) / len(faults))


@contextlib.contextmanager
def overloaded() -> Iterator[None]:
    hogs = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(4 * len(os.sched_getaffinity(0)))]
    yield
    for hog in hogs:
        hog.kill()


def overload() -> None:
    Job("ddpnode", "none")
    with overloaded():
        time.sleep(600)
    print(len({one[2] for one in steps()}) // 3 - 1, "restarts in", steps()[-1][1], "steps")


def measure(spares: int, *call: str) -> str:
    with tempfile.TemporaryDirectory(dir="/var/tmp") as shared:
        return within_cluster(["-n", str(3 + spares), "--shared", shared], [*SCRIPT, *call])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=[*TABLES, "overload"], default=TABLES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--call", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.call:
        return globals()[options.call[0]](*options.call[1:])
    head("Seconds without training", "torchrun", "ddpnode", "Speed-up")
    for table in options.tables:
        if table == "overload":
            print("\nTen minutes of fourfold overload:", measure(1, "overload"))
            continue
        title, spares = TABLES[table]
        seconds: dict[str, list[float]] = {"torchrun": [], "ddpnode": []}
        for number in range(options.rounds):
            for launcher, times in seconds.items():
                call = ("series", launcher, str(number)) if table == "series" else ("single", launcher, table)
                times.append(float(measure(spares, *call)))
        theirs, ours = map(statistics.median, seconds.values())
        row(title, f"{theirs:.1f}", f"{ours:.1f}", f"{theirs / ours:.2f}x")


if __name__ == "__main__":
    main()
