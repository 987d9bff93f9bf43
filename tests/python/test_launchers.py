"""The job under each launcher: who is where, and that a process group can come before or after."""

import contextlib
import multiprocessing
import os
import shlex
import socket
import sys

import pytest
from harness import Process, eventually, ports, program, python, ranks, succeed, tell, torchrun

import ddpnode
from ddpnode import _launch, _rendezvous, _secret


def use_process_group():
    import torch
    import torch.distributed as dist

    if not dist.is_initialized():
        dist.init_process_group("gloo")
    count = torch.ones(1)
    dist.all_reduce(count)
    assert count.item() == ddpnode.job().size


def expect_no_rank(parent):
    with pytest.raises(ddpnode.Error, match=f"was started by {parent}, and is no rank itself"):
        ddpnode.job()


def ask_in_a_helper(method):
    import torch.distributed as dist

    parent = f"rank {dist.get_rank()} of {dist.get_world_size()}"
    helper = multiprocessing.get_context(method).Process(target=expect_no_rank, args=(parent,))
    helper.start()
    helper.join()
    assert helper.exitcode == 0


def look_around(order="never"):
    """`order` says when the process group is made."""
    if order == "first":
        import torch.distributed as dist

        dist.init_process_group("gloo")
        ask_in_a_helper("fork")
    job = ddpnode.job()
    if order == "first":
        ask_in_a_helper("spawn")
    if order != "never":
        use_process_group()
    if order == "first":
        dist.destroy_process_group()  # the job outlives it
    tell(
        **vars(job),
        masters=[job.is_node_master, job.is_global_master],
        per_node=ddpnode.once_per_node(lambda: job.rank),
        per_job=ddpnode.once_per_job(socket.gethostname),
        scratch=ddpnode.scratch(),
    )


def check(processes, hosts):
    """`hosts` has each rank's."""
    told = sorted(succeed(processes), key=lambda facts: facts["rank"])
    scratches = [facts.pop("scratch") for facts in told]
    nodes = list(dict.fromkeys(hosts))
    assert told == [
        {
            "rank": rank,
            "size": len(hosts),
            "local_rank": hosts[:rank].count(host),
            "local_size": hosts.count(host),
            "node_rank": nodes.index(host),
            "node_count": len(nodes),
            "hostname": f"node{host}",
            "masters": [hosts.index(host) == rank, rank == 0],
            "per_node": hosts.index(host),
            "per_job": f"node{hosts[0]}",
        }
        for rank, host in enumerate(hosts)
    ]
    assert len(set(zip(scratches, hosts, strict=True))) == len(set(scratches)) == len(nodes)
    assert scratches[0].startswith("/mnt/scratch/")
    # PyTorch prints a stack when a store goes away. No rank may cause one, but torchrun's agents race among themselves:
    # after all ranks have ended, the one with the store may leave the exit barrier before another has heard of it.
    for process in processes:
        assert process.err.count("frame #0:") == process.err.count("Error waiting on exit barrier")


def test_torchrun_with_uneven_nodes(shared):
    check(torchrun([2, 1], program(look_around, "later")), [0, 0, 1])


def test_ddpnode_run_leaves_the_port_to_a_later_process_group(shared):
    launch = "salloc", "--quiet", "-N2", "-n2", "ddpnode", "run", "--"
    check([Process(*launch, sys.executable, *program(look_around, "later"))], [0, 1])


def test_after_a_process_group_nodes_are_observed(shared):
    check(ranks([1, 0, 1], look_around, "first", LOCAL_WORLD_SIZE=1), [1, 0, 1])


def test_plain_srun_with_rank_0_on_the_second_node(shared, tmp_path):
    (tmp_path / "hosts").write_text("node1\nnode0\nnode1\n")
    launch = "srun", "--mpi=none", "-n3", "--distribution=arbitrary"
    check([Process(*launch, sys.executable, *program(look_around), SLURM_HOSTFILE=tmp_path / "hosts")], [1, 0, 1])


def test_mpiexec_meets_in_the_working_directory(shared, backing):
    launch = "mpiexec", "-n", 2, "--host", "node2:1,node1:1"
    check([Process(*launch, sys.executable, *program(look_around), cwd=shared)], [2, 1])
    assert list(backing.iterdir()) == []


def name_the_meeting_file():
    tell(where=_launch.FileStore().where)


def test_launches_in_one_directory_are_told_apart_or_refused(tmp_path, monkeypatch):
    def under_hydra(address, proxy):
        """Like MPICH's proxy, with a script between it and the rank."""
        rank = shlex.join(["sh", "-c", '"$@"; true', "sh", sys.executable, *program(name_the_meeting_file)])
        words = "-c", f"{rank}; true", "--control-port", address, "--proxy-id", proxy
        return Process("bash", "-c", 'exec -a hydra_pmi_proxy bash "$@"', "bash", *words)

    first, same, other = succeed([under_hydra("a:1", 0), under_hydra("a:1", 1), under_hydra("a:2", 0)])
    assert first == same != other

    monkeypatch.setenv("PWD", str(tmp_path))
    with socket.create_server(("localhost", 0)) as store:
        _launch.FileStore().set(address := f"localhost {store.getsockname()[1]}")
        with contextlib.closing(_launch.FileStore()) as file, pytest.raises(ddpnode.Error, match="another launch"):
            file.set("localhost 1")
        assert file.get() == address
    file.set("localhost 1")  # that launch was killed


def spawned_worker(rank, meeting_file):
    import torch.distributed as dist

    assert ddpnode.job().size == 1  # nothing says otherwise yet
    dist.init_process_group("gloo", init_method=f"file://{meeting_file}", rank=rank, world_size=2)
    look_around("later")
    ask_in_a_helper("spawn")


def spawn(meeting_file, method):
    import torch.multiprocessing

    assert ddpnode.once_per_node(lambda: ddpnode.job().size) == 1
    torch.multiprocessing.start_processes(spawned_worker, (meeting_file,), nprocs=2, start_method=method)


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_workers_that_the_script_starts(shared, tmp_path, method):
    process = python(spawn, tmp_path / "meeting", method, host=0)
    check([process], [0, 0])
    assert process.err.count("this process is a job of one rank") == (2 if method == "spawn" else 0)


def fit_with_lightning(folder):
    import lightning
    import torch

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1, 1)

        def setup(self, stage):
            look_around()

        def training_step(self, batch):
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters())

    assert ddpnode.job().size == 1  # Lightning starts the other ranks only in fit()
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="cpu", devices=2, max_steps=1, default_root_dir=folder, **quiet)
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(2, 1)))


def test_lightning_starts_its_own_ranks(shared, tmp_path):
    check([python(fit_with_lightning, tmp_path, host=0)], [0, 0])


def ask_for_job():
    with pytest.raises(ddpnode.Error) as raised:
        ddpnode.job()
    tell(error=str(raised.value))


def test_a_rank_that_never_comes_is_named(shared):
    launch = {"WORLD_SIZE": 2, "MASTER_ADDR": "node0", "DDPNODE_STALL_TIMEOUT": 2}
    first = python(ask_for_job, host=0, RANK=0, MASTER_PORT=next(ports), **launch)
    second = python(ask_for_job, host=1, RANK=1, MASTER_PORT=(port := next(ports)), **launch)
    errors = [facts["error"] for facts in succeed([first, second])]
    assert errors[0].startswith("rank 0 on node0 has waited") and " for rank 1 to join the job of 2 ranks" in errors[0]
    assert errors[1].startswith("rank 1 on node1 has waited") and f" for rank 0 (at node0:{port}) " in errors[1]
    assert " for rank 1 to join" in first.err  # a warning comes first


def ask_with_wrong_variables():
    os.environ.update(RANK="0", WORLD_SIZE="2", MASTER_ADDR="localhost", MASTER_PORT="http")
    ask_for_job()
    with socket.create_server(("", 0), family=socket.AF_INET6, dualstack_ipv6=True) as taken:
        os.environ["MASTER_PORT"] = str(taken.getsockname()[1])
        ask_for_job()
    from torch.utils.data import DataLoader

    del os.environ["DDPNODE_JOINED_AS"]  # as in a rank that has made no call yet
    list(DataLoader(["rank 0 of 2"], None, num_workers=1, collate_fn=expect_no_rank, multiprocessing_context="fork"))
    os.environ["RANK"] = "2"
    ask_for_job()


def test_wrong_variables_are_named():
    port, taken, rank = (facts["error"] for facts in succeed([python(ask_with_wrong_variables)]))
    assert port == "MASTER_PORT must be a number from 1 to 65535, not 'http'"
    assert taken.startswith("cannot listen on localhost:") and taken.endswith("Set MASTER_PORT to a free port")
    assert rank == "this process is rank 2 of 2: check RANK and WORLD_SIZE"


def test_a_job_that_a_rank_has_submitted_meets_by_itself(shared, tmp_path):
    rank = shlex.join([sys.executable, *program(look_around)])
    submit = "sbatch", "--parsable", "-N2", "-n2", "--output", tmp_path / "out", "--wrap", f"srun --mpi=none {rank}"
    job = Process("salloc", "--quiet", "--nodelist=node2", "ddpnode", "run", "--", *submit).ends().out.strip()
    eventually(lambda: not Process("squeue", "--noheader", "--jobs", job).ends().out)
    told = Process("cat", tmp_path / "out").ends().told
    assert sorted((facts["rank"], facts["size"]) for facts in told) == [(0, 2), (1, 2)]


def share_a_word():
    try:
        tell(word=ddpnode.once_per_job(str, "hello"))
    except ddpnode.Error as error:
        tell(error=str(error))


def two_ranks():
    return {"WORLD_SIZE": 2, "MASTER_ADDR": "node0", "MASTER_PORT": next(ports)}


def test_a_process_with_another_secret_is_no_rank(shared, tmp_path):
    launch = two_ranks() | {"HOME": shared}
    first = python(share_a_word, host=0, RANK=0, **launch)
    [stranger] = succeed([python(share_a_word, host=2, RANK=1, **launch | {"HOME": tmp_path})])
    assert f"has not proved this job's secret, which this rank has from {tmp_path}/.ddpnode/secret" in stranger["error"]
    assert succeed([first, python(share_a_word, host=1, RANK=1, **launch)]) == [{"word": "hello"}] * 2
    [secret] = (shared / ".ddpnode").iterdir()
    assert secret.stat().st_mode & 0o777 == 0o600
    assert secret.read_text().strip() not in first.out + first.err


def lack_the_secret(stage):
    """Rank 1, but it does not give up at the first wrong signature, and from `stage` on, it has another secret."""
    from ddpnode import _gloo

    other = _secret.Secret("nowhere", b"another secret")
    if stage == "record":
        arrive = _rendezvous._arrive
        _rendezvous._arrive = lambda launch, store, _: arrive(launch, store, other)
    elif stage == "address":
        _gloo.SignedStore.set = lambda self, key, value: self._store.set(key, other.sign(key, value))
    else:
        prove, forged = _gloo.Connections._exchange_proofs, _rendezvous.Rendezvous(None, other, [])
        _gloo.Connections._exchange_proofs = lambda self, _, rank: prove(self, forged, rank)
    share_a_word()


@pytest.mark.parametrize(
    ("stage", "whom"), [("record", "joined as rank 1"), ("address", "whoever wrote"), ("proof", "connected as rank 1")]
)
def test_each_step_of_the_meeting_needs_the_secret(shared, stage, whom):
    launch = two_ranks() | {"DDPNODE_SECRET": "sixteen or more characters"}
    python(lack_the_secret, stage, host=1, RANK=1, **launch)
    [facts] = succeed([python(share_a_word, host=0, RANK=0, **launch)])
    assert whom in facts["error"]
    assert "has not proved this job's secret, which this rank has from DDPNODE_SECRET" in facts["error"]


def test_a_signature_fits_one_name_and_one_meeting():
    secret = _secret.Secret("here", b"the key")
    signed = secret.derive(b"first").sign("beat/1", b"value")
    assert secret.derive(b"first").verified("beat/1", signed) == b"value"
    assert secret.derive(b"first").verified("beat/2", signed) is None
    assert secret.derive(b"second").verified("beat/1", signed) is None
    assert secret.verified("beat/1", b"") is None
    assert "the key" not in repr(secret)


def test_a_secret_that_others_can_read_or_guess_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("DDPNODE_SECRET", "short")
    with pytest.raises(ddpnode.Error, match="at least 16 characters"):
        _secret.of_job()
    monkeypatch.delenv("DDPNODE_SECRET")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert _secret.of_job() == _secret.of_job()
    (tmp_path / ".ddpnode/secret").chmod(0o640)
    with pytest.raises(ddpnode.Error, match="is no secret"):
        _secret.of_job()
