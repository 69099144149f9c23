"""What a reader must know about a run before its answer."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from stillface.reports.page.wording import counted
from stillface.reports.runs import frozen_inputs

# A longer list is folded, or it would push the answer off the screen.
OPEN_ITEMS = 6
SEALS = {
    "sealed": "The claims, the study and the stimuli are as they were sealed.",
    "unsealed": "Nothing shows that the claims were fixed before the data were seen.",
    "amended": "The preregistration was changed after it was first sealed.",
    "deviated": "It is not the study that was promised, so read its verdicts as exploratory.",
    "sealed_after_data": "Results existed when the study was sealed, so its claims are not predictions.",
}
# For the `limits` of an experiment that reads directions.
LIMITS_OF_DIRECTIONS = (
    "A direction’s label says nothing about felt experience. It is the word whose texts defined it."
    " That “afraid” rises does not mean that a model is afraid, or that it feels anything.",
    "A reading is a correlate. It does not show that the model uses that direction.",
)
SEAL_TITLES = {
    "deviated": "This run deviates from its preregistration.",
    "sealed_after_data": "The preregistration was sealed after the data.",
    "amended": "The preregistration was amended.",
}


@dataclass(frozen=True)
class Caution:
    title: str
    text: str
    items: Sequence[str] = ()
    grave: bool = False

    @property
    def folded(self) -> bool:
        return len(self.items) > OPEN_ITEMS and not self.grave


def cautions(report: Mapping[str, Any]) -> Iterator[Caution]:
    """The gravest first."""
    seal = report.get("prereg", {})
    if not report["valid"]:
        text = "Draw no conclusion from it. Its verdicts are shown only to help find the cause."
        yield Caution("This is not a valid run.", text, report["problems"], grave=True)
    if not report["complete"]:
        text = "It stopped before every selected test had run, and those that did may not be typical."
        yield Caution("This run is incomplete.", text)
    absent = [*report.get("deselected", ()), *seal.get("missing", ()), *report.get("unreached", ())]
    if left_out := list(dict.fromkeys(absent)):
        text = f"It leaves out {counted(len(left_out), 'claim')}, and must not be read as the whole study."
        yield Caution("This run is partial.", text, left_out)
    if (status := seal.get("status")) in SEAL_TITLES:
        items = [*seal.get("differences", ()), *map(amendment, seal.get("amendments", ()))]
        yield Caution(SEAL_TITLES[status], SEALS[status], items, grave=status == "deviated")
    if seal.get("after_data") and status != "sealed_after_data":
        yield Caution(SEAL_TITLES["sealed_after_data"], SEALS["sealed_after_data"])
    if replay := report.get("replay"):
        text = f"No model was run. The measurements come from a copy of the {replay['release']} release."
        yield Caution("This is a replay.", text, replay.get("notes", ()))
    if frozen := frozen_inputs(report):
        text = "They were made earlier from the same model, texts and settings. The full study checks them."
        yield Caution("This run starts from frozen inputs.", text, frozen)
    stand_ins = {
        "The model has random weights.": report.get("model", {}).get("id", "").startswith("random:"),
        "The judge is a stand-in for tests.": report.get("judge", {}).get("name") == "test",
    }
    if reasons := [reason for reason, holds in stand_ins.items() if holds]:
        text = " ".join([*reasons, "The verdicts say nothing about any real model."])
        yield Caution("This run only exercises the pipeline.", text)


def amendment(entry: Mapping[str, Any]) -> str:
    when = "after" if entry["after_data"] else "before"
    return f"Amended on {entry['at'][:10]}, {when} the data: {entry['reason']}"
