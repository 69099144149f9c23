"""Released runs as data, and pages as a browser would parse them."""

import json
from functools import cache
from html.parser import HTMLParser
from unittest.mock import patch

import pandas as pd

from stillface import suite
from stillface.reports.exhibits import Exhibits
from stillface.reports.page.rendering import page
from stillface.reports.runs import ArchivedRun

ROOT = suite.locate()
EXPERIMENTS = suite.experiments(ROOT)
HOSTILE = '<script>alert("x")</script> $\\frac{$ & {{ 7*7 }}'


@cache
def _text(run):
    return (ROOT / "reports" / run / "report.json").read_text(encoding="utf-8")


def released(run="full-360m"):
    return json.loads(_text(run))


def archived(report):
    with patch("stillface.reports.runs.read_json", lambda _: {"format": 1, **report}):
        return ArchivedRun(ROOT)


def table(name):
    return pd.read_parquet(ROOT / "reports/full-360m/tables" / f"{name}.parquet")


def parquet(**tables):
    return {name: frame.to_parquet(index=False) for name, frame in tables.items()}


def claim_of(report, name):
    return next(claim for claim in report["claims"] if claim["id"] == name)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self._pieces, self._starts = [], [], {}
        self.feed(html)

    @classmethod
    def of(cls, report, exhibits=None, *, root=ROOT, **options):
        return cls(page(archived(report), EXPERIMENTS, exhibits or Exhibits(), root=root, **options))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if name := dict(attributes).get("id") or (tag == "main" and tag):
            assert name not in self._starts
            self._starts[name] = len(self._pieces), len(self.tags)

    def handle_data(self, data):
        self._pieces.append(data)

    @property
    def ids(self):
        return list(self._starts)

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.tags if attribute in attributes]

    def text(self, start="main", end=None):
        """From the element with one id to that with another."""
        pieces = self._pieces[self._starts[start][0] : self._starts[end][0] if end else None]
        return " ".join("".join(pieces).split())

    def under(self, name):
        """Up to the next element with an id."""
        return self.text(name, (*self.ids, None)[self.ids.index(name) + 1])

    def first_link(self, name):
        return next(tag["href"] for _, tag in self.tags[self._starts[name][1] :] if "href" in tag)
