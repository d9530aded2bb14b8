import pytest

from vdiag.facts.units import GIB, MIB
from vdiag.knowledge import gpus


@pytest.mark.parametrize(
    ("typed", "card"),
    [
        ("h100", "NVIDIA H100 80GB HBM3"),
        ("H100-SXM5-80GB", "NVIDIA H100 80GB HBM3"),
        ("h100nvl", "NVIDIA H100 NVL"),
        ("A100 40 GB", "NVIDIA A100-SXM4-40GB"),
        ("a100-80g", "NVIDIA A100-SXM4-80GB"),
        ("4090", "NVIDIA GeForce RTX 4090"),
        ("rtx4070ti", "NVIDIA GeForce RTX 4070 Ti"),
        ("RTX 4090D", "NVIDIA GeForce RTX 4090"),
        ("DGX Spark", "NVIDIA GB10"),
        ("NVIDIA_H200", "NVIDIA H200"),
        ("h20", "NVIDIA H20"),
        ("rtx 6000 ada", "NVIDIA RTX 6000 Ada Generation"),
        ("NVIDIA RTX PRO 6000 Blac...", "NVIDIA RTX PRO 6000 Blackwell Server Edition"),
        ("Tesla V100-PCIE-16GB", "Tesla V100-SXM2-16GB"),
    ],
)
def test_a_name_as_people_type_it_finds_its_card(typed, card):
    assert gpus.matches(typed)[0].name == card


def test_every_card_is_identified_by_its_own_name():
    assert [gpus.identify(gpu.name) for gpu in gpus.known_gpus()] == gpus.known_gpus()


@pytest.mark.parametrize("name", ["A100", "NVIDIA GeForce ...", "RTX 6000", "MI300X", "", "...", "RTX 4090 Ti"])
def test_a_name_that_leaves_the_card_open_identifies_none(name):
    assert gpus.identify(name) is None


def test_the_total_from_nvidia_smi_settles_a_name_cut_short():
    assert gpus.identify("NVIDIA A100-SXM...", 40960 * MIB).name == "NVIDIA A100-SXM4-40GB"


def test_the_capability_is_known_even_where_the_size_is_not():
    assert gpus.capability_of("A100") == (8, 0)
    assert gpus.capability_of("RTX 6000") is None


def test_the_usual_reserve_is_within_a_quarter_gib_of_every_confirmed_total():
    confirmed = [gpu for gpu in gpus.known_gpus() if gpu.confirmed and not gpu.unified]
    assert max(abs(gpus.cuda_total_from_smi(gpu.smi_total) - gpu.cuda_total) for gpu in confirmed) < GIB / 4


def test_a_misspelt_name_has_near_matches():
    assert "NVIDIA GeForce RTX 4090" in [gpu.name for gpu in gpus.near_matches("rtx 4099")]


def test_a_later_capability_can_have_less_shared_memory():
    assert gpus.shared_memory_per_block((12, 1)) == 101_376 < gpus.shared_memory_per_block((10, 0))
    assert gpus.shared_memory_per_block((99, 0)) is None


def test_a_mig_slice_and_an_amd_card_have_a_rough_size_but_no_identity():
    slice_, amd = gpus.roughly("NVIDIA H100 80GB HBM3 MIG 3g.40gb"), gpus.roughly("AMD Instinct MI300X")
    assert (slice_.capability, slice_.cuda_total // GIB, amd.cuda_total // GIB) == ((9, 0), 39, 192)
    assert gpus.identify("AMD Instinct MI300X") is None
    assert gpus.roughly("Arc B580") is None
