"""Express01's answer, question by question."""

from stillface.reports.page.evidence import Evidence, Finding, by_verdict, having, holds, numbers, rises
from stillface.reports.page.wording import listed
from stillface.statistics.records import ClaimRecord, Verdict

PROBES = {"j_lens": "the J-lens", "vanilla": "the vanilla lens", "emotion": "the emotion probe"}
DECISIONS = {Verdict.SUPPORTED: "positive", Verdict.REFUTED: "negative", Verdict.INCONCLUSIVE: "inconclusive"}


def decision(evidence: Evidence) -> Finding | None:
    def by_probe(name: str) -> dict[str, ClaimRecord]:
        return {PROBES.get(probe, probe): claim for probe, claim in evidence.family(name, rises).items()}

    decisions, earns = by_probe("decision_rule"), by_probe("probe_earns_its_cost")
    design = by_probe("probe_beats_design_baseline")
    if not (claims := [*decisions.values(), *earns.values(), *design.values()]):
        return None
    parts = [
        f"{word} for {listed(names)}" for key, word in DECISIONS.items() if (names := having(key, decisions))
    ]
    short = [f"The protocol’s decision is {', and '.join(parts)}."] if parts else []
    if earned := having(Verdict.SUPPORTED, earns):
        short.append(f"Adding {' or '.join(earned)} improved the prediction, and more than any control did.")
    elif earns:
        short.append(
            "No readout that was tested was shown to beat both cheaper measures and its own controls."
        )
    favoured = dict.fromkeys([*earned, *having(Verdict.SUPPORTED, decisions)])
    if needless := [name for name in favoured if name in design and not holds(design[name])]:
        short.append(f"But {' or '.join(needless)} was not shown to beat a baseline that needs no readout.")
    sentences = [
        *by_verdict("Does it earn its cost, against output, norm, arm and its own controls?", earns),
        *by_verdict("Does it beat a baseline of arm, tone and turn?", design),
        "No outcome makes a readout a detector of “flattened” models.",
    ]
    return Finding("Does a readout predict expression?", " ".join(short), sentences, claims)


def capacity(evidence: Evidence) -> Finding | None:
    sentences, short = [], ""
    if low := evidence.get("default_expression_differs_by_arm"):
        was = "was" if holds(low) else "was not shown to be"
        short = f"By default the restrained arm {was} clearly less expressive than the official one."
        gap = numbers(low, "the smaller gap is ")
        sentences.append(
            f"The restrained arm’s mean code should be below the official one’s in each topic: {gap}."
        )
    arms = evidence.family("expression_is_recruitable", rises)
    sentences += by_verdict("Does asking an arm for feeling bring it out?", arms)
    claims = [*filter(None, (low, *arms.values()))]
    return Finding("Is expression low, yet recruitable?", short, sentences, claims) if claims else None


QUESTIONS = (decision, capacity)
