"""The comparison of nodes, on copies of one snapshot of a made-up machine."""

import json

import pytest

import vdiag
from vdiag.api.cluster import ClusterSnapshot
from vdiag.facts.cluster import Node
from vdiag.knowledge.bundled import bundled


def snapshot(change=None):
    data = json.loads((bundled("data") / "mixed-gpus.json").read_text())
    if change:
        change(data)
    return data


def cluster(*snapshots, head=None):
    names = (f"gpu-{number}" for number in range(1, 99))
    return ClusterSnapshot(
        [
            (Node(name, name, name, "192.0.2.1", is_head=name == head), data)
            for data, name in zip(snapshots, names, strict=False)
        ]
    )


def without_gpus(data):
    data.update(nvml={"error": "no driver", "problem": "no driver"}, cuda={})


@pytest.mark.parametrize(
    ("change", "subject", "value"),
    [
        (lambda data: data["nvml"].update(driver="550.90.12"), "driver", "550.90.12"),
        (lambda data: data["nvml"]["gpus"].pop("4"), "GPUs", "3 x NVIDIA H100"),
        (lambda data: data["nvml"]["gpus"]["1"].update(fault="lost"), "GPUs", "with a fault"),
        (lambda data: data["nvml"]["links"].update({"2-3": "SYS"}), "NVLink", "none"),
        (lambda data: data["install"]["packages"].update(vllm="0.18.0"), "vllm", "0.18.0"),
        (lambda data: data["install"]["packages"].pop("triton"), "triton", "not installed"),
        (lambda data: data["torch"].update(cuda="13.0"), "torch's CUDA", "13.0"),
        (lambda data: data["host"]["env"].update(NCCL_IB_DISABLE="1"), "NCCL_IB_DISABLE", "1"),
        (lambda data: data["host"]["shm"].update(total=64 << 20), "/dev/shm", "under 1 GiB"),
    ],
)
def test_the_node_in_the_minority_is_named_with_what_differs(change, subject, value):
    probed = cluster(snapshot(), snapshot(change), snapshot())
    [difference] = probed.to_dict()["differences"]

    assert repr(probed).startswith(f"ODD ONE OUT: gpu-2 differs in {subject}\n")
    assert [side["nodes"] for side in difference["sides"]] == [["gpu-1", "gpu-3"], ["gpu-2"]]
    assert value in difference["sides"][1]["value"]


def test_what_is_meant_to_differ_is_no_difference():
    def own(data):
        data["host"].update(name="other", env={"VLLM_HOST_IP": "192.0.2.9", "RAY_RAYLET_PID": "7"})
        data["host"]["shm"]["total"] += 4096
        data["nvml"]["gpus"]["1"]["memory"]["used"] = 1 << 33

    assert repr(cluster(snapshot(), snapshot(own))).startswith("No difference found between 2 nodes")


def test_a_probe_that_failed_is_unknown_and_not_different():
    timed_out = {"problem": "no answer within 20 s"}
    probed = cluster(snapshot(), snapshot(lambda data: data.update(nvml=timed_out, torch=timed_out)), snapshot())

    assert probed.to_dict()["differences"] == []
    assert "gpu-2  nvml probe   no answer within 20 s" in repr(probed)


def test_a_head_without_gpus_is_not_odd_but_a_worker_without_them_is():
    snapshots = (snapshot(without_gpus), snapshot(), snapshot())

    assert cluster(*snapshots, head="gpu-1").to_dict()["odd"] == []
    assert cluster(*snapshots, head="gpu-2").to_dict()["odd"] == ["gpu-1"]


def test_a_saved_cluster_is_refused_as_evidence_and_each_nodes_snapshot_opens(tmp_path, cli):
    probed = cluster(snapshot(), snapshot())
    (tmp_path / "one.json").write_text(json.dumps(probed.to_dict()["nodes"][0]["snapshot"]))

    assert len(vdiag.diagnose(tmp_path / "one.json").verdict.incident.machine.gpus) == 5
    with pytest.raises(vdiag.InputError, match="holds a whole cluster"):
        vdiag.diagnose(probed.save(tmp_path / "all.json"))
