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
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    rows = distribute_tensor(torch.arange(60_000.0).reshape(6, -1) * value, mesh, [Shard(0)], src_data_rank=None)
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
    import torch.distributed as dist
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict_saver import AsyncCheckpointerType

    from ddpnode.dcp import StorageWriter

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
    writer, planner = StorageWriter(path), dcp.DefaultSavePlanner(enable_plan_caching=True)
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

    for fault, cause in ("quota", "quota exceeded"), ("stall_writes", "node1"):
        os.environ["DDPNODE_STALL_TIMEOUT"] = "2" if rank == 1 and fault == "stall_writes" else "600"
        found = failures(state_of(3), LateWriter(fault))
        steer(fault, 0)
        assert list(found) == [1] and cause in found[1] and str(path) in found[1]
        assert loaded(path) == 2
    del os.environ["DDPNODE_STALL_TIMEOUT"]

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
    kind = AsyncCheckpointerType.PROCESS
    writer = StorageWriter("unused", thread_count=2)
    future = dcp.async_save(state_of(5), checkpoint_id=path, storage_writer=writer, async_checkpointer_type=kind)
    needed = {entry.relative_path for entry in future.result().storage_data.values()}
    assert set(os.listdir(backing)) == needed | {".metadata", "notes.txt"}
    assert not list(Path("/mnt/scratch").rglob("*.distcp"))
    tell(rank=rank)
    dist.destroy_process_group()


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
