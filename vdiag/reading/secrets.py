"""Find keys, tokens and passwords: by the name that they are given, and by their own shape."""

import re

PLACEHOLDER = "REDACTED"  # a plain word, so that it is safe in a shell command, in YAML and in a URL

_WORDS = r"key(?:s|[_-]?id)?|token|secret|passw(?:or)?d|passphrase|pwd|pass|credentials?|auth|authorization|cookie"
_LOWER_WORDS = ("key", "token", "secret", "pass", "pwd", "credential", "auth", "cookie", "--api", "--hf")
_ABBREVIATED = re.compile(r"--(?:api[-_]ke?|hf[-_]t(?:o(?:ke?)?)?)")  # argparse takes --api-k and --hf-tok

# The end of a name and what joins it to a value:   --api-key X      HF_TOKEN=X      'api_key': X      "--hf-token", X
_NAME_END = re.compile(
    rf"""(?:{_WORDS}|{_ABBREVIATED.pattern})(?P<close>\\?["']\]?)?"""
    r"""(?P<joint>:-|[ \t]{0,40}+[=:,][ \t]{0,40}+|[ \t]{1,40}+|$)""",
    re.IGNORECASE,
)
_NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
_SECRET_NAME = re.compile(
    r"(?:(?:api|access|secret|private|account|license|auth|master|admin|subscription|encryption)_?key(?:s|_?id)?"
    r"|(?:hf|hub|face|auth|access|api|bearer|session|refresh|github|gitlab|gh|job|vault|slack|security|private)_?token"
    r"|secret|passw(?:or)?d|passphrase|authorization|cookie|^token|^credentials?)$"
)
_SECRET_VARIABLE = re.compile(r"(?:^|_)(?:KEYS?|TOKEN|PASS|AUTH|CREDENTIALS?)$|_PWD$")
_MODEL_TOKEN = re.compile(r"(?:^|_)(?:PER|EOS|BOS|PAD|UNK|MASK|STOP|START|END|FIRST|NEXT|IMAGE|CACHE|SORT)_[A-Z]{3,5}$")

_VALUE = re.compile(
    r"""\\"(?P<escaped>(?:[^"\\]|\\[^"])*+)"""
    r"""|[bf]?"(?P<double>(?:[^"\\]|\\.)*+)"""
    r"""|[bf]?'(?P<single>(?:[^'\\]|\\.)*+)"""
    r"""|(?P<bare>[^\s'"`\\]++)"""
)
_BETWEEN_VALUES = re.compile(r"""\\?["']?[ \t]{0,40}+,?[ \t]{0,40}+""")
_SCHEME = re.compile(r"(?:Bearer|Basic|Token) ", re.IGNORECASE)
# What stands for a secret and is none: $HF_TOKEN, {{ .Values.key }}, <your key>, ***, None, os.environ[...
_REFERENCE = re.compile(
    r"\$[A-Za-z_{(]|\{|<|%[(s]|\*{3}|\.{3}|[|>][-+]?$|\W*+$|(?:self|args|os|envs|config|kwargs|settings|request)\.[a-z_A-Z]"
    rf"|(?i:none|null|true|false|empty|{PLACEHOLDER})(?![\w-])|[a-z_.]{{1,40}}\("
)
_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w{0,80})")

_SHAPE = re.compile(
    r"(?<![A-Za-z0-9])(?=[hasgxnyeAG])(?:"
    r"(?:hf_|api_org_)[A-Za-z0-9]{20,}+"
    r"|(?<![\w/.-])sk-[\w-]{16,}+"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|(?:gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|nvapi-|gsk_|AIza|GOCSPX-|ya29\.)[\w-]{16,}+"
    r"|(?<![\w-])eyJ[\w-]{8,}+\.[\w-]{8,}+(?:\.[\w-]*+)?"
    r")"
)
_SIGNS_OF_SHAPE = re.compile(r"hf_|api_org_|sk-|A[KS]IA|gh[pousr]_|github_pat|glpat|xox|nvapi|gsk_|AIza|GOCS|ya29|eyJ")
# https://user:PASSWORD@host      https://TOKEN@host      ...?X-Amz-Signature=SIGNATURE      Bearer TOKEN
_IN_CONTEXT = re.compile(
    r"""://[^\s/:@'"]{0,200}+:(?!\d{1,5}[,;])(?P<password>[^\s/'"]{1,300})@"""
    r"""|://(?P<user>[\w-]{20,300}+)@"""
    r"""|[?&](?i:(?:x-amz-|x-goog-)?(?:signature|credential|security-token)|sig|policy|key-pair-id|awsaccesskeyid"""
    r"""|key|token|code)=(?P<parameter>[^\s&'"\\)<>]++)"""
    r"""|Bearer (?P<bearer>(?=[a-z]{0,20}+[\dA-Z_.-][\w.~+/=-])[\w.~+/=-]{6,}+)"""
)
# curl -u user:PASSWORD      docker login -p PASSWORD
_IN_COMMAND = re.compile(
    r"""\b(?:curl .{0,400}?(?:-u|--user) ['"]?[^\s:]{1,100}+:|(?:docker|podman) login .{0,200}?(?<= )-p ['"]?)"""
    r"""(?P<password>[^\s'"]++)"""
)

_KEY_BEGINS = re.compile(r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----")
_KEY_BODY = re.compile(r"(?<![\w+/=])[A-Za-z0-9+/=]++$")
# - name: HF_TOKEN      {"name": "HF_TOKEN", "value": "..."}
_PAIR_NAME = re.compile(r"""\bname\\?["']?: {0,4}\\?["']?([\w-]{1,100}+)""")
_PAIR_VALUE = re.compile(r"""\bvalue\\?["']?: {0,4}""")
_VALUE_FIRST = re.compile(r"[ \t]*+- value: {0,4}")
_LIST_ITEM = re.compile(r"[ \t]*+(?:- ++)?")


class Secrets:
    """Redacts lines in order, and remembers what a line leaves open: a name without its value, or a private key."""

    def __init__(self) -> None:
        self.values: set[str] = set()  # every secret that was found
        self.variables: set[str] = set()  # the shell variables that were given in a secret's place
        self.amended: str | None = None  # the line before the last, if the last showed it to hold a secret
        self._previous = ""
        self._awaited: str | None = None  # "argument", "item", "more", "value" or "key"
        self._indent = 0

    def __call__(self, text: str) -> str:
        self.amended = None
        if self._awaited and text.strip():
            text = self._continued(text)
        if "PRIVATE KEY" in text and (begin := _KEY_BEGINS.search(text)):
            end = text.find("-----END", begin.end())
            self._awaited = "key" if end < 0 else None
            if text[begin.end() : end if end >= 0 else None].strip():
                text = text[: begin.end()] + PLACEHOLDER + (text[text.rfind("-----END") :] if end >= 0 else "")
        spans = self._named(text) + _shaped(text)
        self._previous = self._replaced(text, spans) if spans else text
        return self._previous

    def _replaced(self, text: str, spans: list[tuple[int, int]]) -> str:
        pieces, position = [], 0
        for start, end in sorted(spans):
            if start >= position:
                pieces += [text[position:start], PLACEHOLDER]
                self.values.add(text[start:end])
            position = max(position, end)
        return "".join([*pieces, text[position:]])

    def _continued(self, text: str) -> str:
        awaited, self._awaited = self._awaited, None
        start = found.end() if (found := _LIST_ITEM.match(text)) else 0
        if awaited == "key":
            if body := _KEY_BODY.search(text):
                self._awaited = "key"
                return text[: body.start()] + PLACEHOLDER
            self._awaited = "key" if text.lstrip().startswith(("Proc-Type:", "DEK-Info:")) else None
            return text
        if awaited == "value":
            value = _PAIR_VALUE.search(text)
            return self._replaced(text, self._values(text, value.end(), "", to_end=True)) if value else text
        rest = text[start:]
        is_listed = text[:start].strip() == "-" or rest[:1] in "'\""
        if rest.lstrip("'\"").startswith("-") or ": " in rest or rest.endswith(":"):
            return text
        if (awaited == "item" and not is_listed and start <= self._indent) or (
            awaited == "more" and not (is_listed and start == self._indent and _may_be_further_key(rest.strip("'\",")))
        ):
            return text
        self._awaited, self._indent = "more", start
        return self._replaced(text, self._values(text, start, ""))

    def _named(self, text: str) -> list[tuple[int, int]]:
        lower = text.lower()
        if not any(word in lower for word in _LOWER_WORDS):
            return []
        spans: list[tuple[int, int]] = []
        position = 0
        while found := _NAME_END.search(text, position):
            name_end = found.start("close" if found["close"] else "joint")
            window = text[max(0, name_end - 100) : name_end]
            name = window[len(window.rstrip(_NAME_CHARACTERS)) :]
            if _is_secret_name(name) or _ABBREVIATED.fullmatch(name):
                spans += self._after_name(text, found, name, window[: -len(name)])
            position = max(found.end(), spans[-1][1] if spans else 0)
        return spans

    def _after_name(self, text: str, found: re.Match[str], name: str, before: str) -> list[tuple[int, int]]:
        joint, start = found["joint"].strip(), found.end()
        rest = text[start : start + 200].strip()
        if name.startswith("--"):
            if joint == ":" or (joint == "," and not found["close"] and "[" not in before):
                return []  # "argument --api-key: expected at least one argument"
            if rest in ("", "\\"):
                self._awaited = "argument"
                return []
            return self._values(text, start, name, is_flag=joint != "=")
        pair = _PAIR_NAME.search(before[-12:] + name)
        if pair and pair[1] == name:
            value = _PAIR_VALUE.search(text, start, start + 40)
            if not value and (above := _VALUE_FIRST.match(self._previous)) and not text.lstrip().startswith("-"):
                self.amended = self._replaced(
                    self._previous, self._values(self._previous, above.end(), "", to_end=True)
                )
            elif not value:
                self._awaited = "value"
            return self._values(text, value.end(), name) if value else []
        if joint == "=" and found["joint"].startswith("= "):
            return []  # an empty variable, and then the command
        starts_line = not before.strip(" \t-")
        if joint in ("", ","):  # Dockerfile: ENV HF_TOKEN X      Python: setdefault("HF_TOKEN", "X")
            is_given = before.endswith(("ENV ", "setenv ", 'setdefault("', "setdefault('", 'putenv("'))
            return self._values(text, start, name) if is_given else []
        if joint == ":" and name.lower() == "token" and not (found["close"] or starts_line):
            return []  # "Unexpected token: '<'"
        if joint == ":" and rest in ("", "|", "|-", ">", ">-", "["):
            self._awaited, self._indent = "item", len(text) - len(text.lstrip())
            return []
        is_header = name.lower().endswith("cookie")
        return self._values(
            text, start, name, to_end=is_header or (joint == ":" and starts_line and not found["close"])
        )

    def _values(
        self, text: str, position: int, name: str, *, is_flag: bool = False, to_end: bool = False
    ) -> list[tuple[int, int]]:
        """The value here: one, a list of them, or the several that `--api-key` takes."""
        is_list = text.startswith("[", position)
        position += is_list
        spans: list[tuple[int, int]] = []
        is_first = True
        while found := _VALUE.match(text, position):
            kind = found.lastgroup or "bare"
            start, end = found.span(kind)
            if scheme := _SCHEME.match(text, start):
                start = scheme.end()
                end = inner.end() if kind == "bare" and (inner := _VALUE.match(text, start)) else max(start, end)
            if kind == "bare":
                end = _end_of_bare(text, start, end, to_end=to_end and not is_list)
            value = text[start:end]
            if (is_flag and value.startswith("-")) or not (is_first or is_list or _may_be_further_key(value)):
                break
            if variable := _VARIABLE.match(value):
                self.variables.add(variable[1])
            if not _stands_for_secret(value, name, is_quoted=kind != "bare"):
                spans.append((start, end))
            between = _BETWEEN_VALUES.match(text, end)
            if not (is_list or (is_flag and name.endswith("key"))) or not between or between.end() == end:
                break
            position, is_first = between.end(), False
        return spans


def _end_of_bare(text: str, start: int, end: int, *, to_end: bool) -> int:
    """An unquoted value stops before the punctuation of what holds it. In YAML it runs to the end of the line."""
    if to_end and not any(mark in text[start : start + 400] for mark in "'\"#\\"):
        return len(text.rstrip())
    value = text[start:end]
    for separator in ("&&", ";", "|"):
        value = value.partition(separator)[0]
    return start + len(value.rstrip(",)]}"))


def _is_secret_name(name: str) -> bool:
    if name.isupper() and _SECRET_VARIABLE.search(name):
        return not _MODEL_TOKEN.search(name)
    return bool(_SECRET_NAME.search(name.lower().replace("-", "_").lstrip("_")))


def _stands_for_secret(value: str, name: str, *, is_quoted: bool) -> bool:
    if _REFERENCE.match(value):
        return True
    if is_quoted:
        return False
    # A usage text names the value after the flag, and source code in a traceback passes a variable on.
    word = name.lstrip("-").replace("-", "_")
    if name.startswith("--"):
        return value.strip("[]") == word.upper()
    return value in (word, f"hf_{word}", "token") or (word == "token" and value.isdecimal() and len(value) < 7)


def _may_be_further_key(value: str) -> bool:
    """After its first value, `--api-key` can be followed by more keys, but also by the model or by prose."""
    is_word = value.replace("-", "").replace("_", "").isalnum()
    return is_word and not value.startswith("-") and len(value) >= 4 and not (value.isalpha() and len(value) < 12)


def _shaped(text: str) -> list[tuple[int, int]]:
    found = list(_IN_CONTEXT.finditer(text)) if "://" in text or "?" in text or "Bearer " in text else []
    if "curl " in text or " login " in text:
        found += _IN_COMMAND.finditer(text)
    spans = [match.span(match.lastgroup or 0) for match in found if not _REFERENCE.match(match[match.lastgroup or 0])]
    if _SIGNS_OF_SHAPE.search(text):
        spans += [match.span() for match in _SHAPE.finditer(text)]
    return spans
