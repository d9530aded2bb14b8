"""Version numbers as vLLM and its libraries print them."""

import re

Release = tuple[int, ...]

NEWEST_VLLM = "0.35.0"

RELEASE = re.compile(r"v?(\d{1,4})\.(\d{1,4})(?:\.(\d{1,4}))?(?:\.(\d{1,4}))?")  # v0.9.0.1
UNTAGGED_BUILD = re.compile(r"v?0\.[01](?:\.[01])?\.dev")  # 0.1.dev15917+g0a396a4


def release(version: str | None) -> Release | None:
    """The numeric part, at least three long: a nightly counts as the release that it is named after.

    A source build without tags calls itself 0.1.dev…, which says nothing, so it gives None.
    """
    match = RELEASE.match(version or "")
    if match is None or UNTAGGED_BUILD.match(version or ""):
        return None
    numbers = tuple(int(part) for part in match.groups() if part is not None)
    return numbers + (0,) * (3 - len(numbers))
