"""The installed package: what it brings, what it leaves out, and what it says to wrong arguments."""

import ast
import importlib.metadata
import inspect
import subprocess
import sys
from pathlib import Path

import pytest
from harness import python, succeed, tell

import ddpnode

FOLDER = Path(ddpnode.__file__).parent


def test_it_is_installed_outside_the_checkout_with_its_types():
    assert not FOLDER.is_relative_to(Path(__file__).resolve().parents[2])
    assert (FOLDER / "py.typed").exists()
    assert ddpnode.__version__ == importlib.metadata.version("ddpnode")


def test_the_stub_has_the_names_of_the_module():
    def public(names):
        return {name for name in names if not name.startswith(("_", "..."))}

    def declared(body):
        return {getattr(one, "name", None) or ast.unparse(one).split()[0].rstrip(":"): one for one in body}

    body = ast.parse((FOLDER / "_core.pyi").read_text()).body
    stub = declared(one for one in body if isinstance(one, ast.ClassDef | ast.FunctionDef | ast.AnnAssign))
    assert public(stub) == public(dir(ddpnode._core))
    for name, one in stub.items():
        if isinstance(one, ast.ClassDef):
            assert public(declared(one.body)) == public(dir(getattr(ddpnode._core, name))), name


def test_all_that_is_public_has_a_docstring():
    things = [getattr(ddpnode, name) for name in ddpnode.__all__ if name != "__version__"]
    things += [method for name, method in vars(ddpnode.Checkpointer).items() if not name.startswith("_")]
    assert [one for one in things if not one.__doc__] == []
    for name in ddpnode.StageOptions.__annotations__:
        assert f"\n    {name}: " in inspect.getdoc(ddpnode.stage)


def test_it_links_neither_mpi_nor_libtorch():
    libraries = subprocess.check_output(["ldd", ddpnode._core.__file__], text=True)
    names = [line.split()[0] for line in libraries.splitlines()]
    assert any("libarchive" in name for name in names)
    assert [name for name in names if "mpi" in name or "torch" in name] == []


def work_alone(source):
    data = ddpnode.stage(source)
    tell(job=vars(ddpnode.job()), files=list(data.files), once=ddpnode.once_per_job(pow, 2, exp=3))
    tell(has_torch="torch" in sys.modules)


def test_in_a_plain_shell_the_job_is_one_rank_and_torch_stays_out(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a").write_text("a")
    process = python(work_alone, tmp_path / "data", SLURM_PROCID=0, SLURM_NTASKS=4)  # as in a batch script
    facts, imports = succeed([process])
    assert list(facts["job"].values())[:6] == [0, 1, 0, 1, 0, 1]
    assert (facts["files"], facts["once"], imports["has_torch"], process.err) == (["a"], 8, False, "")


def call_without_torch():
    sys.modules["torch"] = None
    for call in ddpnode.job, lambda: ddpnode.save(1, "x.pt"):
        with pytest.raises(ddpnode.Error) as raised:
            call()
        tell(error=str(raised.value))


def test_a_missing_pytorch_is_named():
    job, save = succeed([python(call_without_torch, RANK=0, WORLD_SIZE=2)])
    assert job["error"].startswith("a job of 2 ranks needs PyTorch")
    assert save["error"].startswith("ddpnode.save needs PyTorch")


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        ("stage(7)", TypeError, "source must be a path, not int"),
        ("stage('')", ValueError, "source must be a path"),
        ("stage('a\\0b')", ValueError, "source must be a path"),
        ("stage('a', unpak='never')", TypeError, "no option 'unpak'"),
        ("stage('a', unpack='all')", ValueError, "unpack must be"),
        ("stage('a', unpack=True)", TypeError, "unpack must be"),
        ("stage('a', shard='no')", TypeError, "shard must be True or False"),
        ("stage('a', threads=-1)", ValueError, "threads must be at least 0"),
        ("stage('a', threads=1025)", ValueError, "threads must be at most 1024"),
        ("stage('a', threads=True)", TypeError, "threads must be a whole number, not bool"),
        ("stage('a', threads=2.0)", TypeError, "threads must be a whole number"),
        ("stage('a', chunk_bytes=2**31)", ValueError, "chunk_bytes must be at most"),
        ("stage('a', cache_limit=2**64)", ValueError, "cache_limit must be at most"),
        ("stage('a', stall_timeout=0)", ValueError, "stall time-out must be above 0"),
        ("stage('a', stall_timeout=float('nan'))", ValueError, "stall time-out must be above 0"),
        ("stage('a', stall_timeout='5')", TypeError, "stall_timeout must be a number"),
        ("stage('a', limits={'files': 1})", ValueError, "no limit 'files'"),
        ("stage('a', limits={'depth': -1})", ValueError, "depth must be at least 0"),
        ("stage('a', limits=[1])", TypeError, "limits must be a dict"),
        ("stage('a', stop=True)", TypeError, "stop must be a threading.Event"),
        ("stage_alone('a', shard=True)", ValueError, "call stage, not stage_alone"),
        ("stage_out('a', None)", TypeError, "destination must be a path"),
        ("stage_out('a', 'b', retries=-1)", ValueError, "retries must be at least 0"),
        ("stage_out('a', 'b', rank=-1)", ValueError, "rank must be at least 0"),
        ("make_index('a', stall_timeout=__import__('datetime').timedelta(0))", ValueError, "must be above 0"),
        ("pack('a', 'b.zip')", ValueError, "must end in .tar.zst"),
        ("pack('a', 'b.tar.zst', level=20)", ValueError, "level must be from 1 to 19"),
        ("once_per_node(None)", TypeError, "work must be a function"),
        ("save(1, __import__('io').BytesIO())", TypeError, "path must be a path, not BytesIO"),
        ("save(1, 'a.pt', background=1)", TypeError, "background must be True or False"),
        ("save(1, 'folder/')", ValueError, "path must name a file"),
        ("save(1, 's3://bucket/a.pt')", ValueError, "path must name a file"),
        ("Checkpointer('a', keep=0)", ValueError, "keep must be at least 1"),
        ("Checkpointer('a', stall_timeout=0)", ValueError, "stall time-out must be above 0"),
        ("Checkpointer('a', every_steps=-1)", ValueError, "every_steps must be at least 0"),
        ("Checkpointer('a', every=-1)", ValueError, "every must be above 0"),
        ("Checkpointer('a', every_steps='5')", TypeError, "every_steps must be a whole number"),
    ],
)
def test_wrong_arguments(call, error, words):
    with pytest.raises(error, match=words):
        eval(call, vars(ddpnode))
