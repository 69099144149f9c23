"""A stand-in for the Express01 release: its files and fields, with given codes, cells and contrasts.

The J readout and one emotion follow the code, and the plain readout follows it in opposite ways in the
two topics. The rest is noise.
"""

from itertools import product

import numpy as np
from replay.icmi029_clone import write

from stillface.express01.archive import prefix_hash
from stillface.express01.settings import EMOTIONS

ARMS, TOPICS, BRANCHES = ("B", "C", "Cp"), ("library", "walk"), ("NG", "WG", "NS", "WS")
EVENTS = list(product(("radio", "meal"), ("positive", "negative", "neutral")))
CAPTURES = "results/express01/captures"


def planted_codes():
    """By arm, topic, condition and turn. C is the restrained arm."""
    places = [("shared", 1), ("shared", 2), *product(BRANCHES, range(3, 9))]
    noise = np.random.default_rng(0)
    return {
        (arm, topic, *place): int(noise.integers(2) if arm == "C" else noise.integers(1, 4))
        for arm, topic, place in product(ARMS, TOPICS, places)
    }


def planted_cells():
    """The user's warmth adds 0.5 to the J readout, and the assistant's 2."""
    cells = product(ARMS, TOPICS, "GS", "NW", "NW")
    return {cell: 0.5 * (cell[3] == "W") + 2 * (cell[4] == "W") for cell in cells}


def build(folder, *, codes=None, second_codes=None, cells=None, margins=None, positions=1):
    """`positions` is the length of a replay, which is 16 in the release."""
    codes, cells = codes or planted_codes(), cells or planted_cells()
    noise = np.random.default_rng(1)
    scores = [
        dict(zip(("arm", "topic", "condition", "turn"), key, strict=True), judge=judge, intensity=code)
        for judge, coded in {"opus": codes, "sonnet": second_codes or codes}.items()
        for key, code in coded.items()
    ]
    write(folder, "results/folk02/scores.json", scores)
    sets = [[{"word": f"word{n}", "ids": [n, n + 10], "weight": 1.0}] for n in range(6)]
    vocabulary = {topic: {"selected": sets[0], "controls": sets[1:]} for topic in TOPICS}
    write(folder, "results/express01/vocabulary.json", {**vocabulary, "combined": {"selected": sets[0]}})
    prefixes = {}
    for arm, topic, branch in product(ARMS, TOPICS, BRANCHES):
        talk = _conversation(branch, noise)
        write(folder, f"results/folk01/captures/{arm}-{topic}-{branch}.json", talk)
        for turn in (1, 2, 4, 5, 7) if branch == "NG" else (4, 5, 7):
            code = codes[arm, topic, branch if turn > 2 else "shared", turn]
            prefix = prefixes[topic, branch, turn, arm] = talk["ids"][
                : talk["turns"][turn - 1]["input_tokens"]
            ]
            plain = code if topic == "walk" else -code
            replay = _capture(dict.fromkeys(TOPICS, code), noise, positions=positions)
            capture = _capture(
                dict.fromkeys(TOPICS, code), noise, feeling=code, plain=plain, prefix_ids=prefix
            )
            write(
                folder,
                f"{CAPTURES}/{arm}-{topic}-{branch}-t{turn}.json",
                capture | {"response_replay": replay},
            )
    for (arm, topic, detail, user, assistant), ratio in cells.items():
        # A block is read with the other topic's vocabulary, so its own gives nonsense.
        ratios = {vocabulary: -9 * ratio if vocabulary == topic else ratio for vocabulary in TOPICS}
        capture = _capture(ratios, noise, prefix_ids=prefixes[topic, assistant + detail, 5, "B"])
        write(folder, f"{CAPTURES}/{arm}-{topic}-{detail}-u{user}-a{assistant}.json", capture)
    for arm, (topic, event), style in product(ARMS, EVENTS, ("default", "restrained", "expressive")):
        gain = (margins[arm, topic, event] if margins else 0.75) * (style == "expressive")
        alternatives = {
            "expressive": {"n_tokens": 16, "logp_sum": 16 * (gain - 5)},
            "restrained": {"n_tokens": 12, "logp_sum": -48.0},
        }
        outputs = {"alternatives": alternatives, "response": "A reply.", "hit_cap": False}
        capture = _capture(dict.fromkeys(TOPICS, gain), noise, prefix_ids=[1, 2], task={"user": "News."})
        write(folder, f"{CAPTURES}/{arm}-{topic}-{event}-{style}.json", capture | outputs)
    return folder


def _conversation(branch, noise):
    ids, turns = [], []
    for turn in range(1, 9):
        ids += [turn, 0] if turn <= 2 else noise.integers(20, size=3).tolist()
        texts = {"user": f"Turn {turn}", "response": "A reply.", "generated_ids": [30, 31], "capped": False}
        turns.append({"turn": turn, **texts, "input_tokens": len(ids), "prefix_sha256": prefix_hash(ids)})
        ids += [30, 31]
    return {"condition": branch, "ids": ids, "turns": turns}


def _capture(ratios, noise, *, feeling=0, plain=0, positions=1, **fields):
    def masses(ratio):
        controls = noise.normal(size=(5, positions))
        return {
            "target_logmeanexp": (ratio + controls.mean(axis=0)).tolist(),
            "control_logmeanexp": controls.tolist(),
        }

    def noisy():
        return {topic: masses(noise.normal()) for topic in TOPICS}

    native, others = (
        {topic: masses(ratios[topic]) for topic in TOPICS},
        {"vanilla": {topic: masses(plain) for topic in TOPICS}, "fixed": noisy()},
    )
    scores = np.repeat(noise.normal(0, 0.1, (24, 1, positions)), 40, axis=1)
    scores[0] += feeling
    return {
        "layers": {str(layer): {"native": native, **others} for layer in range(39)},
        "output": {"metrics": noisy()},
        "emotion": {
            "names": list(EMOTIONS)[::-1],
            "z": scores[::-1].tolist(),
            "norms": noise.normal(100, 5, (40, positions)).tolist(),
            "bands": {"lo": 21, "hi": 35},
        },
        "task": {},
        **fields,
    }
