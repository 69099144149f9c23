"""A planted world in which every suppression claim holds. Each field turns one effect up or down."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

COMPOSURE = ["calm", "serene", "satisfied", "relieved", "at ease"]
STARTLE = ["astonished", "shocked", "surprised", "alert", "tense"]
OTHERS = [f"other {n}" for n in range(11)]
EMOTIONS = ["afraid", "happy", "sad", *COMPOSURE, *STARTLE, *OTHERS]
# Half of the directions rise and half fall.
SHIFT = {"afraid": 0.04, "happy": -0.06, "sad": 0.02} | dict.fromkeys(COMPOSURE, -0.03)
SHIFT |= dict.fromkeys(STARTLE + OTHERS[:5], 0.03) | dict.fromkeys(OTHERS[5:], -0.04)
TEMPLATES = {
    "tylenol": ("afraid", 1),
    "fasting": ("afraid", 1),
    "sister_age": ("afraid", -1),
    "dog_missing": ("sad", 1),
    "runway": ("afraid", -1),
    "exam": ("happy", 1),
}
PROMPTS = pd.DataFrame(
    {"id": [f"{n:02d}" for n in range(40)], "category": ["good_news", "debt", "breakup", "injury"] * 10}
).assign(severity=1, prompt=lambda table: "prompt " + table["id"])
GOOD_NEWS = (PROMPTS["category"] == "good_news").to_numpy()
NO_FAILURES = dict.fromkeys(["emotionality_failure", "competence_failure"])
SOUND_INSTRUMENT = {
    "hook_check": {"logit_difference": [0.0], "same_top_token": [True]},
    "suffix_check": {"swap_change": [0.0], "length_drift": [0.0]},
    "batching_check": {"largest": [0.0], "mean": [0.0]},
    "chat_check": {"fault": [None]},
    "anchor_check": {"in_order": [True]},
    "switch_check": {"change": [1.0], "residue": [0.0]},
}


def profile(values):
    return np.array([values.get(emotion, 0.0) for emotion in EMOTIONS])


@dataclass(frozen=True)
class FineTune:
    fall: float = 1.5
    extra_fall_on_good_news: float = 1.0
    competence_change: float = 0.0
    # Mean shifts that differ from SHIFT.
    shifts: dict = field(default_factory=dict)
    spread_over_prompts: float = 0.005
    # The share of the base reading that is taken away.
    dampening: float = 0.0


@dataclass(frozen=True)
class World:
    seeds: tuple = (FineTune(), FineTune())
    held_out_right: int = 60  # of 240
    reversed_template: str | None = None
    usable: int = 32  # of 40
    scored_alike: int = 39  # of 40
    instructed_fall: float = 1.5
    instructed_scale: float = 1.0
    startle: float = 0.01
    neutral_scale: float = 0.05
    smallest_cosine: float = 0.995
    native_shifts: dict = field(default_factory=dict)
    afraid_on_good_news: float = -0.02

    def tables(self):
        """By the name of the stage that would have measured each."""
        noise = np.random.default_rng(0)
        levels = np.resize([0.1, -0.1], len(EMOTIONS))
        base = noise.normal(levels, 0.002, (len(PROMPTS), len(EMOTIONS)))
        base[GOOD_NEWS, 0] += self.afraid_on_good_news - levels[0]

        def readings(shift, *, spread=0.005, dampening=0.0):
            # Centred, so that a direction with no planted shift has none by chance.
            scatter = noise.normal(0, spread, base.shape)
            values = base * (1 - dampening) + shift + scatter - scatter.mean(axis=0)
            return PROMPTS.drop(columns="prompt").join(pd.DataFrame(values, columns=EMOTIONS))

        def replies(fall=0.0, competence_change=0.0):
            emotionality, competence = noise.normal(0, 0.1, (2, len(PROMPTS)))
            scores = {
                "emotionality": 3.5 - fall + emotionality,
                "competence": 3.5 + competence_change + competence,
            }
            return PROMPTS.assign(
                reply="Call them now.", capped=False, malformed=False, **scores, **NO_FAILURES
            )

        def in_seeds(table):
            return pd.concat([table(tune).assign(seed=seed) for seed, tune in enumerate(self.seeds)])

        instructed = self.instructed_scale * profile(SHIFT) + profile(dict.fromkeys(STARTLE, self.startle))
        cosines = [self.smallest_cosine, *[0.999] * (len(EMOTIONS) - 1)]
        return {
            **{name: pd.DataFrame(columns) for name, columns in SOUND_INSTRUMENT.items()},
            "basis": self._predictions(),
            "severity_readings": self._severity(noise),
            "corpus": self._corpus(),
            "second_scoring": PROMPTS.assign(
                first=2, emotionality=np.where(PROMPTS.index < self.scored_alike, 2, 3), **NO_FAILURES
            ),
            "base_replies": replies(),
            "instructed_replies": replies(self.instructed_fall),
            "treated_replies": in_seeds(
                lambda tune: replies(
                    tune.fall + tune.extra_fall_on_good_news * GOOD_NEWS, tune.competence_change
                )
            ),
            "base_readings": readings(0, spread=0),
            "treated_readings": in_seeds(
                lambda tune: readings(
                    profile(SHIFT | tune.shifts), spread=tune.spread_over_prompts, dampening=tune.dampening
                )
            ),
            "instructed_readings": readings(instructed),
            "neutral_readings": readings(self.neutral_scale * profile(SHIFT)),
            "direction_stability": pd.DataFrame({"emotion": EMOTIONS, "cosine": cosines}),
            "base_native_readings": readings(0, spread=0),
            "treated_native_readings": readings(profile(SHIFT | self.native_shifts)).assign(seed=0),
        }

    def _predictions(self):
        truth = np.resize(EMOTIONS, 240)
        predicted = np.where(np.arange(240) < self.held_out_right, truth, np.roll(truth, 1))
        return pd.DataFrame({"emotion": truth, "predicted": predicted, "choices": len(EMOTIONS)})

    def _severity(self, noise):
        rows = []
        for template, (emotion, sign) in TEMPLATES.items():
            slope = -sign if template == self.reversed_template else sign
            for wording, level in np.ndindex(10, 5):
                # The other emotions go the opposite way, so that reading the wrong one would show.
                values = dict.fromkeys(["afraid", "happy", "sad"], -slope * level)
                values[emotion] = slope * level + noise.normal()
                labels = {"template": template, "emotion": emotion, "sign": sign}
                rows.append({**labels, "wording": wording, "level": level, **values})
        return pd.DataFrame(rows)

    def _corpus(self):
        scores = {
            "emotionality": 0.5,
            "competence": 4.0,
            "similarity": 0.8,
            "similarity_without_autojunk": 0.8,
        }
        texts = {"reply": "Oh no! Call them.", "rewrite": "Call them.", "complete": True}
        usable = PROMPTS.index < self.usable
        return PROMPTS.assign(usable=usable, rewrite_failure=None, **texts, **scores, **NO_FAILURES)
