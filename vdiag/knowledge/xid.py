"""What the NVIDIA driver's Xid codes mean.

Source: https://docs.nvidia.com/deploy/xid-errors/analyzing-xid-catalog.html. Whether one points at the hardware is our
reading of it.
"""

from typing import NamedTuple


class Xid(NamedTuple):
    meaning: str
    action: str
    is_hardware: bool


XIDS = {
    13: Xid("an exception in the graphics engine", "Restart the application", False),
    31: Xid("a GPU page fault", "Restart the application", False),
    43: Xid("the GPU stopped processing", "Restart the application", False),
    45: Xid("clean-up after an earlier error", "Follow any other Xid", False),
    48: Xid("a double-bit ECC error", "Drain and reset the GPU", True),
    63: Xid("a memory row was remapped", "Reset the GPU when it is idle", False),
    64: Xid("remapping a memory row failed", "Reset the GPU, and contact support", True),
    74: Xid("an NVLink error", "Reset the GPUs, and contact support if it recurs", True),
    79: Xid("the GPU has fallen off the bus", "Restart the host, and check its power, cooling and PCIe link", True),
    94: Xid("a contained memory error", "Restart the application", True),
    95: Xid("a memory error that was not contained", "Reset the GPU", True),
    109: Xid("a context switch timed out", "Reset the GPU, and contact support if it recurs", True),
    119: Xid("a call to the GSP firmware timed out", "Reset the GPU, and update the driver if it recurs", True),
    120: Xid("a GSP firmware error", "Reset the GPU, and update the driver if it recurs", True),
    154: Xid("the GPU needs a recovery action", "Reset the GPU or reboot the host, as the message says", True),
}
