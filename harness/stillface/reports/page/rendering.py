"""From a report and its exhibits to HTML. Every value is escaped: no template marks one as safe."""

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stillface.experiment import Experiment
from stillface.reports.exhibits import Exhibits
from stillface.reports.page import wording
from stillface.reports.page.answer import answer
from stillface.reports.page.cautions import SEALS, amendment, cautions
from stillface.reports.page.sources import sources
from stillface.reports.page.verdicts import gauge, groups
from stillface.reports.runs import ArchivedRun
from stillface.reports.summary import beside_controls
from stillface.study.fields import dotted

if TYPE_CHECKING:
    import jinja2


def page(
    run: ArchivedRun,
    experiments: Sequence[Experiment],
    exhibits: Exhibits,
    *,
    root: Path,
    afterwards: bool = False,
) -> str:
    """The claims' sources are read under `root`. `afterwards` says that the run itself is over."""
    report, claims, templates = run.report, run.claims, _templates()
    ran = [
        one
        for one in experiments
        if one.name in report or any(c.experiment == one.name and c.rule for c in claims)
    ]
    tests = sources(claims, root)
    return templates.get_template("report.html").render(
        report=report,
        claims=claims,
        experiments={one.name: one for one in experiments},
        sections={
            one: one.section and templates.from_string(one.section.read_text(encoding="utf-8"))
            for one in experiments
            if one.plots.keys() & exhibits.made.keys()
        },
        limits=list(dict.fromkeys(limit for one in ran for limit in one.limits)),
        beside=beside_controls(report, experiments),
        seal=report.get("prereg", {"status": "unsealed"}),
        cautions=list(cautions(report)),
        answer=answer(experiments, report, claims),
        counted=[claim for claim in claims if claim.is_counted],
        groups=groups(claims, {one.name: one.title for one in experiments}),
        gates=[claim for claim in claims if claim.kind == "gate"],
        rows={claim.id: f"claim-{index}" for index, claim in enumerate(claims)},
        sources=tests,
        anchors={place: f"source-{index}" for index, place in enumerate(tests)},
        afterwards=afterwards,
        exhibits=exhibits.made,
        numbers={name: number for number, name in enumerate(exhibits.charts, start=1)},
        failures=exhibits.failures,
    )


@cache
def _templates() -> "jinja2.Environment":
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        # Any section of a report may be absent.
        undefined=jinja2.ChainableUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"SEALS": SEALS, "gauge": gauge}
    environment.filters |= {
        "number": wording.number,
        "interval": wording.interval,
        "tally": wording.tally,
        "counted": wording.counted,
        "amendment": amendment,
        "flat": _flat,
        "token": lambda text: (text or "").replace("\n", "↵").strip() or "·",
        "base64": lambda text: base64.b64encode(text.encode()).decode(),
    }
    return environment


def _flat(section: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    for name, value in dotted(section):
        yield name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
