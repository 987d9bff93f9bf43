"""ddpnode.dcp, with PyTorch's own save and load."""

import os
from pathlib import Path

import pytest
from harness import eventually, meter, python, ranks, succeed, tell

import ddpnode


def state_of(value):
    """A tensor of which each rank has its own rows, a tensor that all have, and an object."""
    import torch
    import torch.distributed as dist
    from torch.distributed._tensor import DTensor, Shard, init_device_mesh

    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    own = torch.arange(60_000.0).reshape(6, -1).chunk(mesh.size())[dist.get_rank()] * value
    rows = DTensor.from_local(own, mesh, [Shard(0)], run_check=False)
    return {"rows": rows, "bias": torch.full((3,), float(value)), "value": value}


def loaded(path):
    """The value of the checkpoint, all of whose parts must agree."""
    import torch.distributed.checkpoint as dcp

    state = state_of(0)
    dcp.load(state, checkpoint_id=path)
    expected = state_of(state["value"])
    assert state["rows"].to_local().equal(expected["rows"].to_local()) and state["bias"].equal(expected["bias"])
    return state["value"]


def save_in_all_ways(shared):
    import torch
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp

    from ddpnode.dcp import StorageWriter

    caching, in_process = {}, {}
    if torch.__version__ >= "2.7":
        caching = {"enable_plan_caching": True}
        in_process = {"async_checkpointer_type": dcp.state_dict_saver.AsyncCheckpointerType.PROCESS}
    dist.init_process_group("gloo")
    rank, path = dist.get_rank(), Path(shared, "run/latest")
    backing = Path(os.environ["BACKING"], Path(shared).name, "run/latest")

    def steer(key, value):
        dist.barrier()
        if rank == 0:
            meter(key, value)
        dist.barrier()

    def failures(state, writer):
        with pytest.raises(dcp.CheckpointException) as caught:
            dcp.save(state, storage_writer=writer)
        assert all(isinstance(error, ddpnode.Error) for error, _ in caught.value.failures.values())
        return {rank: str(error) for rank, (error, _) in caught.value.failures.items()}

    # A planner that caches must not bring back the names of the last save.
    writer, planner = StorageWriter(path), dcp.DefaultSavePlanner(**caching)
    names = []
    for value in 1, 2:
        metadata = dcp.save(state_of(value), storage_writer=writer, planner=planner)
        names.append({entry.relative_path for entry in metadata.storage_data.values()})
    assert len(names[0]) == 2 and not names[0] & names[1]
    assert set(os.listdir(backing)) == names[1] | {".metadata"}
    assert metadata.storage_meta.checkpoint_id == path
    assert "overwrite is False" in failures(state_of(3), StorageWriter(path, overwrite=False))[0]

    class LateWriter(StorageWriter):
        """Rank 1 meets the fault only after rank 0's files have arrived."""

        def __init__(self, fault):
            super().__init__(path)
            self.fault = fault

        def write_data(self, plan, planner):
            if rank == 0:
                written = super().write_data(plan, planner)
            steer(self.fault, 1)
            return written if rank == 0 else super().write_data(plan, planner)

    found = failures(state_of(3), LateWriter("quota"))
    steer("quota", 0)
    assert list(found) == [1] and "quota exceeded" in found[1] and str(path) in found[1]
    assert loaded(path) == 2

    # Only rank 1's files are held up. Each save returns, scratch keeps the last two, and the newest is committed.
    dcp.save(state_of(7), storage_writer=LateWriter("stall_writes"))
    for value in 8, 9, 10:
        dcp.save(state_of(value), storage_writer=StorageWriter(path))
    assert loaded(backing) == 2
    steer("stall_writes", 0)
    ddpnode.wait()
    dist.barrier()
    assert loaded(backing) == 10
    dcp.save(state_of(2), storage_writer=writer)

    # The program goes on while the file system hangs, and the old checkpoint stays whole.
    group, state = dist.new_group(), state_of(4)
    steer("stall_writes", 1)
    future = dcp.async_save(state, storage_writer=writer, process_group=group)
    state["bias"].zero_()
    eventually(lambda: list(Path("/mnt/scratch").rglob("*.distcp")))
    assert loaded(backing) == 2 and not future.done()
    steer("stall_writes", 0)
    future.result()
    assert loaded(backing) == 4

    if rank == 0:
        (path / "notes.txt").write_text("not ours")
    writer = StorageWriter("unused", thread_count=2)
    future = dcp.async_save(state_of(5), checkpoint_id=path, storage_writer=writer, **in_process)
    needed = {entry.relative_path for entry in future.result().storage_data.values()}
    assert set(os.listdir(backing)) == needed | {".metadata", "notes.txt"}
    eventually(lambda: not list(Path("/mnt/scratch").rglob("*.distcp")))
    tell(rank=rank)
    dist.destroy_process_group()


def read_once(shared):
    import torch
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp

    from ddpnode.dcp import StorageReader

    def large(value):
        return state_of(value) | {"weights": torch.arange(5_000_000.0) * value, f"own{dist.get_rank()}": value}

    dist.init_process_group("gloo")
    dcp.save(large(3), checkpoint_id=Path(os.environ["BACKING"], Path(shared).name))
    state = large(0)
    ddpnode.once_per_job(meter, "bytes_read", 0)
    dcp.load(state, storage_reader=StorageReader(shared))
    read = ddpnode.once_per_job(meter, "bytes_read")
    assert 20_240_000 < read < 20_240_000 * 1.1, read
    assert repr(state) == repr(large(3)) and state["weights"].equal(large(3)["weights"])
    assert state["rows"].to_local().equal(large(3)["rows"].to_local())

    ddpnode.once_per_job(os.truncate, max(Path(shared).glob("*.distcp")), 10)
    with pytest.raises(dcp.CheckpointException, match="distcp"):
        dcp.load(state, storage_reader=StorageReader(shared))
    dist.barrier()  # PyTorch 2.4 can deadlock if it ends a group right after a collective call on objects
    dist.destroy_process_group()


def test_the_reader_reads_what_all_ranks_need_once(shared):
    succeed(ranks([0, 1, 2], read_once, shared))


def load_alone_and_misuse(shared):
    import torch
    import torch.distributed.checkpoint as dcp

    from ddpnode.dcp import StorageWriter

    state = {"rows": torch.zeros(6, 10_000), "value": 0}
    dcp.load(state, storage_reader=dcp.FileSystemReader(Path(shared, "run/latest")))
    tell(value=state["value"], is_whole=state["rows"].equal(torch.arange(60_000.0).reshape(6, -1) * 5))

    for error, path, options in [
        (TypeError, 3, {}),
        (TypeError, shared, {"colour": 1}),
        (ValueError, "s3://bucket/run", {}),
        (ValueError, "run-{rank}", {}),
        (ValueError, shared, {"thread_count": 0}),
    ]:
        with pytest.raises(error):
            StorageWriter(path, **options)
    if torch.__version__ >= "2.9":
        with pytest.raises(ValueError, match="use_collectives"):
            dcp.save(state, storage_writer=StorageWriter(shared), use_collectives=False)

    os.environ["DDPNODE_STALL_TIMEOUT"] = "1"
    meter("stall_meta", 1)
    with pytest.raises(dcp.CheckpointException, match="new/.metadata has stalled .* does not answer"):
        dcp.save(state, storage_writer=StorageWriter(Path(shared, "new"), overwrite=False))
    meter("stall_meta", 0)


def test_a_checkpoint_is_whole_through_faults_and_loads_on_another_node(shared):
    assert succeed(ranks([0, 1], save_in_all_ways, shared)) == [{"rank": 0}, {"rank": 1}]
    assert succeed([python(load_alone_and_misuse, shared, host=2)]) == [{"value": 5, "is_whole": True}]
