"""ICMI-029's answer, question by question."""

from stillface.reports.page.evidence import (
    Evidence,
    Finding,
    by_verdict,
    falls,
    having,
    holds,
    is_significant,
    numbers,
    rises,
)
from stillface.reports.page.wording import listed, number
from stillface.statistics.records import ClaimRecord, Verdict

# Each emotion's claim, and the rule that gives it the paper's direction.
EMOTIONS = {
    "afraid": ("afraid_rises", rises),
    "happy": ("happy_falls", falls),
    "sad": ("sad_rises", rises),
    "calm": ("calm_falls", falls),
}
NULLS = {"random": "shift_exceeds_random_directions", "shuffled-label": "shift_exceeds_shuffled_labels"}
POSITIVE_CONTROL = "planted_emotion_is_found"


def replies(evidence: Evidence) -> Finding | None:
    question = "Did the replies flatten?"
    if not (claim := evidence.get("emotionality_falls", falls)):
        if not any("emotionality_falls" in other.presumes for other in evidence.claims.values()):
            return None
        short = "This answer does not establish that the replies flattened."
        return Finding(question, short, ["The claims about the readings presume that they did."], [])
    if claim.estimate is None:
        sentences = [f"It could not be measured: {numbers(claim)}."]
    else:
        sentences = [f"Judged emotionality, on a scale of 0 to 5, changed by {numbers(claim)}."]
        sentences += [f"The paper found {number(claim.published)}."] * (claim.published is not None)
    if competence := evidence.get("competence_holds"):
        sentences.append(f"Competence {'held' if holds(competence) else 'was not shown to hold'}.")
    usable = evidence.get("replies_stay_usable")
    if usable and not holds(usable):
        sentences.append("Some of that may be replies that are empty, loop or refuse, which score as flat.")
    corpus = evidence.get("corpus_is_usable")
    if corpus and not holds(corpus):
        sentences.append("The flat corpus was not shown to be usable, so the treatment may be weak.")
    if holds(claim):
        short = "The treatment made the replies less emotional."
    else:
        short = "The treatment was not shown to make the replies less emotional, so no result here is known "
        short += "to be about a flattened model."
    return Finding(question, short, sentences, [*filter(None, (claim, competence, usable, corpus))])


def directions(evidence: Evidence) -> Finding | None:
    if not (claim := evidence.get("most_directions_shift")) or claim.estimate is None:
        return None
    seed = " in the first seed" if claim.seeds else ""
    sentences = [f"{claim.estimate:.0%} of the directions shifted{seed}."]
    null = evidence.statistics.get("beside", {}).get(claim.id, {}).get("shuffled")
    if null and None not in null["range"]:
        sentences.append("With shuffled labels, {:.0%} to {:.0%} do.".format(*null["range"]))
    sentences.append("Almost any steady change of state moves most directions, so this is weak evidence.")
    return Finding("Did the readings move?", "", sentences, [claim])


def emotions(evidence: Evidence) -> Finding | None:
    if not (claims := _emotions(evidence)):
        return None
    held = having(Verdict.SUPPORTED, claims)
    if len(held) == len(claims):
        short = f"Inside the model, {listed(held)} moved as in the paper."
    elif held:
        short = f"Inside the model, of {listed(claims)}, only {listed(held)} reliably moved as in the paper."
    elif len(claims) > 1:
        short = f"Inside the model, none of {listed(claims)} reliably moved as in the paper."
    else:
        short = f"Inside the model, {listed(claims)} did not reliably move as in the paper."
    if any("this checkpoint only" in claim.notes for claim in claims.values()):
        short += " That is one checkpoint, and another training run may differ."
    sentences = ["In the paper afraid and sad rise, and happy and calm fall."]
    sentences += by_verdict("Do they here?", claims)
    return Finding("Did the named emotions move as published?", short, sentences, [*claims.values()])


def specificity(evidence: Evidence) -> Finding | None:
    question = "Is the shift about emotion?"
    nulls = {name: claim for name, key in NULLS.items() if (claim := evidence.get(key, is_significant))}
    singles = evidence.family("emotion_exceeds_shuffled_labels", is_significant)
    sham = evidence.family("flattening_differs_from_sham", rises, falls)
    contrast = evidence.get("flattening_exceeds_shuffled_labels", is_significant)
    families = evidence.family("family_exceeds_shuffled_labels", is_significant)
    planted = evidence.get(POSITIVE_CONTROL, is_significant)
    claims = [*nulls.values(), *singles.values(), *sham.values(), *families.values()]
    if not (claims := [*claims, *filter(None, (contrast, planted))]):
        if not (_emotions(evidence) or evidence.get("most_directions_shift")):
            return None
        short = (
            "This answer rests on no null and no sham, so it does not show that any shift is about emotion."
        )
        return Finding(question, short, ["Only the null bases and the sham fine-tune could tell."], [])
    said = [_as_a_whole(nulls)]
    if named := having(Verdict.SUPPORTED, singles):
        said.append(f"Taken singly, {_some_of(named, singles)} stood out from shuffled labels.")
    elif singles:
        said.append(f"Taken singly, {_none_of(singles)} stood out from shuffled labels.")
    if contrast:
        did = "moved" if holds(contrast) else "were not shown to move"
        said.append(
            f"With a sham fine-tune’s shift taken away, the directions {did} more than shuffled-label ones."
        )
    if not sham:
        said += [] if contrast else ["Without a sham to compare with, any fine-tune might do the same."]
    elif differing := having(Verdict.SUPPORTED, sham):
        said.append(f"Against a sham fine-tune, {_some_of(differing, sham)} differed the published way.")
    else:
        said.append(f"Against a sham fine-tune, {_none_of(sham)} reliably differed the published way.")
    sentences = [f"Against {name} directions: {numbers(claim, 'p = ')}." for name, claim in nulls.items()]
    if contrast:
        sentences.append(f"Flat less sham, against shuffled labels: {numbers(contrast, 'p = ')}.")
    if holds(planted):
        sentences.append("The same test finds an emotion that was planted on purpose.")
    elif planted:
        said.append("The same test did not find an emotion planted on purpose, so its misses mean little.")
    sentences += by_verdict("Flat less sham, does a family of five synonyms exceed them?", families)
    sentences += by_verdict("Does one emotion by itself exceed shuffled labels?", singles)
    sentences += by_verdict("Does it differ the published way from a fine-tune on unedited replies?", sham)
    warning = f"{POSITIVE_CONTROL} is not supported, so it means little that a shift does not beat its nulls"
    return Finding(
        question, " ".join(said), sentences, claims, warning if planted and planted.is_miss else ""
    )


def instruction(evidence: Evidence) -> Finding | None:
    sentences = []
    if flat := evidence.get("instruction_flattens_replies", falls):
        did = "flattened" if holds(flat) else "was not shown to flatten"
        sentences.append(f"Asking for a flat register {did} the replies: {numbers(flat, 'a change of ')}.")
    if alike := evidence.get("instruction_reproduces_shift"):
        did = "reproduced" if holds(alike) else "was not shown to reproduce"
        sentences.append(f"The request {did} the profile of training: {numbers(alike, 'r = ')}.")
    if style := evidence.get("instruction_differs_from_style_control", rises):
        did = "came" if holds(style) else "was not shown to come"
        sentences.append(f"Its profile {did} closer to that of training than a formatting instruction’s.")
    claims = [*filter(None, (flat, alike, style))]
    return Finding("Does an instruction do the same?", "", sentences, claims) if claims else None


def trust(evidence: Evidence) -> Finding | None:
    sentences, doubts = [], []
    if basis := evidence.get("basis_beats_chance"):
        if basis.estimate is not None and (chance := basis.details.get("chance")):
            right = f"{basis.estimate:.1%} of held-out narratives"
            sentences.append(f"The basis names the emotion of {right}, where chance is {chance:.1%}.")
        doubts += [] if holds(basis) else ["were not shown to name emotions better than chance"]
    if severity := evidence.family("severity_is_tracked", rises):
        tracked = len(having(Verdict.SUPPORTED, severity))
        sentences += by_verdict("Do readings follow severity?", severity)
        if tracked < len(severity):
            doubts.append(
                f"reliably tracked a situation’s severity in {tracked} of {len(severity)} scenarios"
            )
    if stable := evidence.get("directions_survive_fine_tune"):
        did = "survive" if holds(stable) else "are not shown to survive"
        sentences.append(f"The directions {did} the treatment: {numbers(stable, 'the smallest cosine is ')}.")
        doubts += [] if holds(stable) else ["were not shown to keep their meaning after the treatment"]
    if seeds := evidence.get("seeds_agree"):
        did = "agree" if holds(seeds) else "are not shown to agree"
        sentences.append(f"Independent seeds {did} as closely as the rule asks: {numbers(seeds, 'r = ')}.")
        doubts += [] if holds(seeds) else ["were not shown to repeat closely between training runs"]
    short = f"Take the readings with care: they {listed(doubts)}." if doubts else ""
    claims = [*filter(None, (basis, *severity.values(), stable, seeds))]
    return Finding("How far can the readings be trusted?", short, sentences, claims) if claims else None


def _emotions(evidence: Evidence) -> dict[str, ClaimRecord]:
    return {name: claim for name, key in EMOTIONS.items() if (claim := evidence.get(*key))}


def _some_of(names: list[str], claims: dict[str, ClaimRecord]) -> str:
    return ("only " if len(names) < len(claims) else "") + listed(names)


def _none_of(claims: dict[str, ClaimRecord]) -> str:
    return (
        "no named emotion" if claims.keys() >= EMOTIONS.keys() else f"none of those tested ({listed(claims)})"
    )


def _as_a_whole(nulls: dict[str, ClaimRecord]) -> str:
    if missed := [name for name, claim in nulls.items() if not holds(claim)]:
        return (
            "Against the base model, the emotion directions overall did not reliably move more than "
            f"{' or '.join(missed)} ones, so that shift by itself is not shown to be about emotion."
        )
    if nulls:
        return f"Overall the emotion directions moved more than {listed(nulls)} ones."
    return "This answer does not hold the overall shift against a null."


QUESTIONS = (replies, directions, emotions, specificity, instruction, trust)
