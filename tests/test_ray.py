"""`--ray` against a real cluster, whose nodes all run on this machine's loopback."""

import csv
import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from tests.stand_in import ray_node
from vdiag.knowledge.bundled import bundled

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(find_spec("ray") is None or sys.platform != "linux", reason="needs Ray on Linux"),
]


class Cluster:
    def __init__(self, folder):
        self.folder, self.address, self.nodes = folder, None, {}
        foreign = [name for name in os.environ if name.startswith(("RAY_", "NCCL_")) or name.lower().endswith("_proxy")]
        self.environment = {name: value for name, value in os.environ.items() if name not in foreign}
        self.environment |= {"RAY_AUTH_TOKEN": secrets.token_hex(), **ray_node.SETTINGS}

    @contextmanager
    def node(self, name, **variables):
        (self.folder / name).mkdir()
        environment = {**self.environment, "TMPDIR": str(self.folder / name), **variables}
        command = [sys.executable, "-P", ray_node.__file__, name, self.folder, *filter(None, [self.address])]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, env=environment, text=True, **pipes) as launcher:
            self.nodes[name] = psutil.Process(launcher.pid)
            try:
                self.address = launcher.stdout.readline().strip()
                assert self.address.startswith("127.0.0.1:")
                yield
            finally:
                self.kill(name)

    def processes(self, name):
        return [self.nodes[name], *self.nodes[name].children(recursive=True)]

    def kill(self, name):
        if name in self.nodes:
            for process in self.processes(name):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            del self.nodes[name]

    def vdiag(self, *arguments, address=None, **variables):
        command = [sys.executable, "-m", "vdiag", *map(str, arguments), "--ray", address or self.address]
        environment = {**self.environment, **variables}
        return subprocess.run(command, env=environment, cwd=self.folder, capture_output=True, text=True, timeout=400)


@pytest.fixture(scope="module")
def cluster():
    # Not pytest's folder: a Unix socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as folder:
        made = Cluster(Path(folder))
        secret = {"HF_TOKEN": "hf_" + "Zq7" * 12}
        with (
            made.node("gpu-a", NCCL_SOCKET_IFNAME="eth0", VLLM_HOST_IP="127.0.0.1", **secret),
            made.node("gpu-b", NCCL_SOCKET_IFNAME="ib0", VLLM_HOST_IP="127.0.0.2"),
        ):
            yield made


@pytest.fixture
def logs(tmp_path):
    shutil.copytree(bundled("data"), tmp_path / "logs", ignore=shutil.ignore_patterns("*.md", "*.sh", "*.json"))
    shutil.copytree(Path(__file__).parent / "stored/format-1/recording", tmp_path / "logs/recorded")
    (tmp_path / "logs/empty.log").touch()
    return tmp_path / "logs"


def test_two_nodes_that_differ_are_both_shown_and_neither_is_blamed(cluster, tmp_path):
    done = cluster.vdiag("probe", "-o", tmp_path / "cluster.json")
    saved = (tmp_path / "cluster.json").read_text()
    nodes = {node["name"]: node for node in json.loads(saved)["nodes"]}

    assert (done.returncode, done.stderr) == (0, f"Wrote {tmp_path / 'cluster.json'}\n")
    assert done.stdout.startswith("NO MAJORITY: the nodes differ in NCCL_SOCKET_IFNAME\n")
    assert nodes["gpu-a"]["snapshot"]["host"]["env"]["NCCL_SOCKET_IFNAME"] == "eth0"
    assert nodes["gpu-b"]["snapshot"]["host"]["env"]["NCCL_SOCKET_IFNAME"] == "ib0"
    assert "Zq7" not in saved
    assert cluster.environment["RAY_AUTH_TOKEN"] not in saved


def test_a_third_node_settles_which_is_odd_and_names_stay_apart_when_anonymized(cluster):
    with cluster.node("gpu-c", NCCL_SOCKET_IFNAME="eth0"):
        done = cluster.vdiag("probe", "--json", "--anonymize")
    data = json.loads(done.stdout)
    interfaces = {n["name"]: n["snapshot"]["host"]["env"]["NCCL_SOCKET_IFNAME"] for n in data["nodes"] if n["snapshot"]}

    assert len(interfaces) == 3
    assert [interfaces[name] for name in data["odd"]] == ["ib0"]
    assert "gpu-" not in done.stdout


def test_a_batch_runs_on_both_nodes_and_writes_what_a_local_one_does(cluster, logs, tmp_path, cli):
    scratch = [cluster.folder / name for name in ("gpu-a", "gpu-b")]
    before = [folder.stat().st_mtime_ns for folder in scratch]
    done = cluster.vdiag("batch", logs, "-o", tmp_path / "spread")
    cli("batch", logs, "-o", tmp_path / "local")

    def written(out):
        return {path.name: path.read_text() for path in (*out.glob("diagnoses/*"), out / "summary.csv")}

    assert done.returncode == 0, done.stderr
    assert written(tmp_path / "spread") == written(tmp_path / "local")
    assert len(written(tmp_path / "local")) > 6
    assert all(folder.stat().st_mtime_ns > earlier for folder, earlier in zip(scratch, before, strict=True))


def test_a_dead_node_and_one_without_vdiag_get_a_line_each_and_the_rest_go_on(cluster, logs, tmp_path):
    (tmp_path / "vdiag.py").write_text("raise ModuleNotFoundError(name='vdiag')")
    with cluster.node("bare", PYTHONPATH=str(tmp_path)), cluster.node("doomed"):
        cluster.kill("doomed")
        probed = cluster.vdiag("probe")
        batched = cluster.vdiag("batch", logs, "-o", tmp_path / "out")
    with (tmp_path / "out/summary.csv").open() as file:
        errors = [row["file"] for row in csv.DictReader(file) if row["outcome"] == "error"]

    assert "NOT PROBED: doomed: it is dead" in probed.stdout
    assert "NOT PROBED: bare: vdiag is not installed" in probed.stdout
    assert "differ in NCCL_SOCKET_IFNAME" in probed.stdout
    assert "The Ray node doomed was left out: it is dead" in batched.stdout
    assert "The Ray node bare was left out: vdiag is not installed" in (tmp_path / "out/index.html").read_text()
    assert errors == ["empty.log"]


def test_a_wrong_token_is_one_line(cluster):
    done = cluster.vdiag("probe", RAY_AUTH_TOKEN="not-the-one")

    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert "its token is missing or wrong" in done.stderr


def test_the_cluster_has_no_dashboard_or_agent_and_no_socket_beyond_loopback(cluster):
    ends, commands = set(), []
    for process in (*cluster.processes("gpu-a"), *cluster.processes("gpu-b")):
        with suppress(psutil.NoSuchProcess):
            ends |= {end.ip for each in process.net_connections() for end in (each.laddr, each.raddr) if end}
            commands += process.cmdline()

    assert ends and ends <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert not [word for word in commands if word.endswith(("dashboard.py", "agent.py", "agent/main.py"))]
