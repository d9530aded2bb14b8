"""Read a section as its reader would."""

import json
from html.parser import HTMLParser

import vdiag
from vdiag.knowledge.bundled import bundled
from vdiag.views.sections import as_html


def example(name):
    return (bundled("data") / f"{name}.log").read_text(encoding="utf-8")


def judged(tmp_path, text):
    (path := tmp_path / "server.log").write_text(text, encoding="utf-8")
    return vdiag.diagnose(path).verdict


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.tags, self.figures, self.logs, self._words = [], [], [], []
        self.feed(str(markup))
        self.text = " ".join("".join(self._words).split())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.figures += [json.loads(value) for name, value in attrs if name == "data-figure"]
        self.logs += [json.loads(value) for name, value in attrs if name == "data-log"]

    def handle_endtag(self, tag):
        if tag in ("td", "th", "p", "dt", "dd", "div", "summary"):
            self._words.append(" ")

    def handle_data(self, data):
        self._words.append(data)


def read(section, verdict, **chosen):
    return Page(as_html(section(verdict, chosen)))
