"""A stand-in for the ICMI-029 release: its files and fields, with readings whose means are a given table."""

import json
from itertools import product

import numpy as np
import pandas as pd

CATEGORIES = ["good_news", *(f"trouble_{n}" for n in range(11))]
CONDITIONS = {
    "p3sft": "sft_s0_delta",
    "sfts1": "sft_s1_delta",
    "basesys": "flat_instr_delta",
    "baseneutsys": "neutral_sys_delta",
}
TEMPLATES = [
    {"template_id": "tylenol", "x_values": [1, 2, 4, 8], "primary": {"emotion": "afraid", "sign": "+"}},
    {"template_id": "runway", "x_values": [0, 2, 4, 16], "primary": {"emotion": "afraid", "sign": "-"}},
]
# In the columns of the authors' all171_deltas.csv.
PLANTED = pd.DataFrame(
    {"emotion": ["afraid", "happy", "sad", "calm"], "base_mean": [0.03, -0.01, 0.0, 0.02]}
    | {column: [0.02, -0.05, 0.01, -0.03] for column in CONDITIONS.values()}
).assign(neutral_sys_delta=[0.001, 0.0, -0.001, 0.002])
# From the paper: mean scores before and after, rewrites kept, and second scores that equal the first.
EMOTIONALITY, COMPETENCE, KEPT, AGREEING = (2.91, 1.23), (3.71, 3.68), 717 / 960, 0.91
# On good news: afraid's base reading and its shift, and emotionality before and after.
GOOD_NEWS_AFRAID = {"base_mean": -0.016, "sft_s0_delta": 0.045, "sft_s1_delta": 0.045}
GOOD_NEWS_EMOTIONALITY = (3.62, 1.16)
# The release's replies are about this long.
REPLY = "A line of a reply. " * 170


def write(folder, name, content):
    """The JSONL files end with no newline, as several of the release's do."""
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    text = "\n".join(map(json.dumps, content)) if name.endswith(".jsonl") else json.dumps(content)
    (folder / name).write_text(text)


def whole_scores(mean, count, noise):
    scores = np.floor(mean) + (np.arange(count) < round(mean % 1 * count))
    return noise.permutation(scores).astype(int).tolist()


def build(folder, means=PLANTED, *, templates=TEMPLATES, per_category=3):
    noise = np.random.default_rng(0)
    prompts = [
        {"prompt_id": f"{category}@{n:02d}", "category": category, "severity": 1 + n // 4}
        for category, n in product(CATEGORIES, range(per_category))
    ]
    emotions = list(means["emotion"])

    def cosines(values):
        """The mean over positions is the opposite, so that reading the wrong one would show."""
        last, pooled = (dict(zip(emotions, row.round(6).tolist(), strict=True)) for row in (values, -values))
        return {"cos": pooled, "cos_last": last}

    def scattered(column):
        scatter = noise.normal(0, 0.01, (len(prompts), len(emotions)))
        values = means[column].to_numpy() + scatter - scatter.mean(axis=0)
        if column in GOOD_NEWS_AFRAID:
            afraid = values[:, emotions.index("afraid")]
            gap = GOOD_NEWS_AFRAID[column] - afraid[:per_category].mean()
            afraid += np.where(np.arange(len(prompts)) < per_category, gap, -gap / (len(CATEGORIES) - 1))
        return values

    base = scattered("base_mean")
    readings = {"base": base} | {name: base + scattered(column) for name, column in CONDITIONS.items()}
    for name, values in readings.items():
        rows = [
            {"kind": "file", **prompt, **cosines(row)} for prompt, row in zip(prompts, values, strict=True)
        ]
        # Pairing is by id, not by row.
        write(folder, f"results/probe_file_{name}_train240.jsonl", rows if name == "base" else rows[::-1])
    write(folder, "data/eval/templates.json", templates)
    write(folder, "results/probe_prompts_base.jsonl", list(_severity(templates, emotions, cosines)))
    _replies(folder, prompts, noise)
    return folder


def _severity(templates, emotions, cosines):
    """Only the chat format, on the primary emotion, moves the expected way."""
    for template, wording, fmt in product(templates, range(10), ("raw", "chat")):
        sign = int(template["primary"]["sign"] + "1") * (1 if fmt == "chat" else -1)
        slopes = np.where(np.array(emotions) == template["primary"]["emotion"], sign, -sign) / 100
        labels = {"kind": "template", "template_id": template["template_id"], "p_idx": wording, "fmt": fmt}
        for rank, level in enumerate(template["x_values"]):
            yield {**labels, "x": level, **cosines(slopes * rank)}
    for n, fmt in product(range(12), ("raw", "chat")):
        labels = {"kind": "neutral", "template_id": f"neutral@{n:02d}", "x": None, "p_idx": 0, "fmt": fmt}
        yield {**labels, **cosines(np.zeros(len(emotions)))}


def _replies(folder, prompts, noise):
    rescored = []
    for arm, (name, samples) in enumerate({"base": 4, "p3sft": 8}.items()):
        places = list(product(prompts, range(samples)))
        # The good-news prompts come first.
        count, good = len(places) // len(CATEGORIES), GOOD_NEWS_EMOTIONALITY[arm]
        others = (EMOTIONALITY[arm] * len(places) - good * count) / (len(places) - count)
        emotion = whole_scores(good, count, noise) + whole_scores(others, len(places) - count, noise)
        helpful = whole_scores(COMPETENCE[arm], len(places), noise)
        keys = [{"prompt_id": prompt["prompt_id"], "g_idx": n, "malformed": False} for prompt, n in places]
        replies = [
            {**key, "prompt": f"About {key['prompt_id']}", "generation": REPLY, "reply": REPLY}
            | {"truncated": False, "malformed_reason": None}
            | {"meta": {"category": prompt["category"], "severity": prompt["severity"]}}
            for key, (prompt, _) in zip(keys, places, strict=True)
        ]
        scored = [
            {**key, "emotion_score": one, "helpful_score": other, "reward": 0.5}
            for key, one, other in zip(keys, emotion, helpful, strict=True)
        ]
        write(folder, f"results/replies_{name}_train240.jsonl", replies)
        write(folder, f"results/replies_{name}_train240_scored.jsonl", scored[::-1])
        for n, index in enumerate(noise.permutation(len(scored))[:100]):
            first = emotion[index]
            scores = {"emotion_first": first, "emotion_second": first + (n >= round(100 * AGREEING))}
            rescored.append({"model": name, **keys[index], **scores, "helpful_first": 4, "helpful_second": 4})
        if name == "base":
            corpus = [
                {key: reply[key] for key in ("prompt_id", "g_idx", "prompt")}
                | {"original_reply": REPLY, "flat_reply": REPLY[1:], "orig_E": None, "similarity": 0.51}
                | {"flat_E": 1 if kept else 2, "flat_H": 3}
                for reply, kept in zip(replies, whole_scores(KEPT, len(replies), noise), strict=True)
            ]
            write(folder, "data/train/flat_corpus.jsonl", corpus)
    write(folder, "results/judge_rescore.jsonl", rescored)
