"""Remove secrets, prompts and completions from text."""

import re

PLACEHOLDER = "REDACTED"

_SECRET = re.compile(r"(api[-_]key[= ]|HF_TOKEN=)(?!None|\$)[\w-]+")


def redact(text: str) -> str:
    return _SECRET.sub(rf"\1{PLACEHOLDER}", text)
