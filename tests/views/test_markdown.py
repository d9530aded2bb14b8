import pytest

from vdiag.views.markdown import escaped


@pytest.mark.parametrize(
    ("text", "written"),
    [
        ("Add `vllm collect-env` and *this*", r"Add `vllm collect-env` and \*this\*"),
        ("`<b>` or ``` or `a|b`", r"\`\<b\>\` or \`\`\` or \`a\|b\`"),
        (r"\`a`<b>", r"\\`a`\<b\>"),
    ],
)
def test_only_a_plain_code_span_is_left_as_markup(text, written):
    assert escaped(text) == written
