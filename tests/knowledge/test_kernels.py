import pytest

from vdiag.knowledge.kernels import coverage


@pytest.mark.parametrize(
    ("targets", "gpu", "expected"),
    [
        (["sm_80"], (8, 9), "cubin"),
        (["sm_86"], (8, 0), None),
        (["sm_100"], (10, 3), "cubin"),
        (["sm_100"], (12, 0), None),
        (["sm_100a"], (10, 3), None),
        (["sm_100a"], (9, 0), None),
        (["sm_120a"], (12, 1), None),
        (["sm_120f"], (12, 1), "cubin"),
        (["sm_103f"], (10, 0), None),
        (["sm_80", "compute_80"], (12, 0), "ptx"),
        (["compute_90a"], (10, 0), None),
        (["compute_100f"], (12, 0), None),
        (["gfx942"], (9, 4), None),
    ],
)
def test_code_runs_where_its_target_allows(targets, gpu, expected):
    assert coverage(targets, gpu) == expected
