"""What vLLM assumes about memory when it is not told, by release. Read in the wheels of the releases named."""

from vdiag.knowledge.versions import Release

GRAPH_ESTIMATE_SUBTRACTED: Release = (0, 19, 2)  # the nightlies before 0.20.0, although the log's hint says 0.21.0
EXTENSIBLE_CACHE: Release = (0, 35, 0)


def default_utilization(release: Release) -> float:
    if release >= EXTENSIBLE_CACHE:
        return 1.0
    return 0.92 if release >= (0, 19, 2) else 0.90
