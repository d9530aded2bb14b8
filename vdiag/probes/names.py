"""This machine's own names, for `--anonymize`."""

import getpass
import platform
from contextlib import suppress

from vdiag.reading.anonymize import Anonymizer


def local_anonymizer(*texts: str) -> Anonymizer:
    """One that knows this user and this host. Made from the same texts, two give the same aliases."""
    user = "root"
    with suppress(KeyError, OSError):  # a container's user can have no name
        user = getpass.getuser()
    anonymizer = Anonymizer()
    anonymizer.know(users=[user], hosts=[platform.node()])
    anonymizer.learn(texts)
    return anonymizer
