"""The probes against nvidia-smi, on real hardware: pytest -m gpu."""

import shutil
import subprocess

import pytest

import vdiag
from vdiag.facts.units import MIB
from vdiag.parsers.machine import parse_machine
from vdiag.reading.inputs import read_text

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="no NVIDIA GPU")]


def smi(*arguments):
    output = subprocess.run(["nvidia-smi", *arguments], capture_output=True, text=True, check=True).stdout
    return parse_machine(read_text(output, "nvidia-smi").lines).machine


@pytest.fixture(scope="module")
def probed():
    return vdiag.probe().machine


def test_the_probe_agrees_with_a_query(probed):
    queried = smi("--query-gpu=index,name,uuid,pci.bus_id,compute_cap,memory.total,driver_version", "--format=csv")
    assert probed.driver.value == queried.driver.value
    for own, theirs in zip(probed.gpus, queried.gpus, strict=True):
        assert (own.name, own.uuid, own.bus_id) == (theirs.name, theirs.uuid, theirs.bus_id)
        assert own.capability == theirs.capability
        assert theirs.memory_total is None or abs(own.memory_total - theirs.memory_total) <= MIB


@pytest.mark.parametrize("arguments", [(), ("-q",)])
def test_the_table_and_the_full_query_name_the_same_cards(probed, arguments):
    assert [gpu.bus_id for gpu in smi(*arguments).gpus] == [gpu.bus_id for gpu in probed.gpus]


def test_the_links_agree_with_the_topology_matrix(probed):
    assert probed.links == smi("topo", "-m").links


def test_cuda_knows_each_card_and_its_total_is_a_little_lower(probed):
    whole = [gpu for gpu in probed.gpus if not gpu.mig_enabled]
    assert len({gpu.cuda_index for gpu in whole} - {None}) == len(whole)
    assert all(0.95 * gpu.memory_total < gpu.cuda_total <= gpu.memory_total for gpu in whole)


def test_the_tiny_kernel_runs_on_idle_cards_only(probed):
    if probed.torch_cuda is None:
        pytest.skip("torch has no CUDA")
    for gpu in probed.gpus:
        busy = any(process.compute for process in gpu.processes)
        assert gpu.kernel_test.value.startswith("skipped" if busy else ("ok", "skipped"))
