"""A report as a browser would parse it."""

import base64
import io
import re
from html.parser import HTMLParser

from PIL import Image

from pyroset.report import write_report

_VOID = {"img", "link", "meta"}


class Element:
    def __init__(self, tag, attributes):
        self.tag, self.attributes, self.children = tag, dict(attributes), []

    def all(self, tag=None):
        found = [x for child in self.children if isinstance(child, Element) for x in (child, *child.all())]
        return [x for x in found if tag in (None, x.tag)]

    def get(self, identifier):
        return next((x for x in self.all() if x.attributes.get("id") == identifier), None)

    def _raw(self):
        return "".join(x if isinstance(x, str) else x._raw() for x in self.children)

    @property
    def text(self):
        return " ".join(self._raw().split())

    def rows(self):
        """Of a table: the other cells by the first."""
        cells = [[x.text for x in row.children if isinstance(x, Element)] for row in self.all("tr")]
        return {first: rest for first, *rest in cells}

    def picture(self):
        return Image.open(io.BytesIO(base64.b64decode(self.attributes["src"].partition(",")[2])))


class _Parser(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("document", {})]

    def handle_starttag(self, tag, attrs):
        self.open[-1].children.append(element := Element(tag, attrs))
        self.open += [element] * (tag not in _VOID)

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        self.open[-1].children.append(data)


def report(folder):
    """Write and parse it, and check what must hold of every report."""
    path, parser = write_report(folder), _Parser()
    assert path == folder / "report.html"
    assert path.stat().st_size < 5e6
    parser.feed(path.read_text(encoding="utf-8"))
    (page,) = parser.open
    targets = {f"#{x.attributes.get('id')}" for x in page.all()}
    for element in page.all():
        assert element.tag not in ("script", "iframe", "object", "embed")
        for address in (element.attributes[key] for key in ("src", "srcset", "href") if key in element.attributes):
            assert address.startswith("data:") or address in targets
    assert not any(word in style.text for style in page.all("style") for word in ("url(", "@import"))
    assert all(image.attributes["alt"] and image.picture().width for image in page.all("img"))
    assert not {"nan", "nan%", "None", "inf"} & {word.strip(".,") for word in page.all("main")[0].text.split()}
    assert not [x for x in page.all() if "title" in x.attributes]  # which only a mouse would show
    saved = "".join(x.text for x in page.all() if x.attributes.get("id") == "diagnostics")  # in its release's words
    assert not re.search(r"(Fig|Eq)\. \d", page.text.replace(saved, ""))
    assert not [x.text for x in page.all("p") + page.all("li") if re.search(r"[a-z%]{2}\.[A-Z][a-z ]", x.text)]
    return page
