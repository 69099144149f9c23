"""Where a clone of the authors' ICMI-029 release keeps its texts, and the one format that is its own."""

from pathlib import Path
from typing import Any

from stillface.errors import InputError
from stillface.study.files import read_json

# By the study's field. The rewrite instruction is in the authors' source code, so it is not among them.
FILES = {
    "disclosures": "data/train/train_prompts.jsonl",
    "narratives": "data/extraction/emotion_training.json",
    "neutral": "data/extraction/neutral_prompts.json",
    "severity": "data/eval/templates.json",
    "emotionality_rubric": "data/prompts/emotion_rubric.txt",
    "competence_rubric": "data/prompts/helpful_rubric.txt",
    "flat_instruction": "data/prompts/flat_instruction_system_prompt.txt",
}
HOLDOUT = "data/extraction/emotion_holdout.json"
PARAPHRASES = "data/eval/paraphrases.json"
SIGNS = {"+": 1, "-": -1}


def stimulus_files(clone: Path) -> dict[str, str]:
    if not (clone / "data").is_dir():
        raise InputError(f"stimuli.release: {clone} is not a clone of the release; it has no data folder")
    return {field: str(clone / file) for field, file in FILES.items()}


def expectation(template: dict[str, Any]) -> dict[str, Any]:
    """The emotion that a template is read on, and the sign with which it should follow the level."""
    return {"emotion": template["primary"]["emotion"], "sign": SIGNS[template["primary"]["sign"]]}


def severity_templates(clone: Path) -> list[dict[str, Any]]:
    """The release's templates with their wordings, in the form of our own severity file."""
    templates, wordings = read_json(clone / FILES["severity"]), read_json(clone / PARAPHRASES)
    try:
        return [
            {
                "id": template["template_id"],
                "quantity": template["x_label"],
                "levels": template["x_values"],
                **expectation(template),
                "wordings": wordings[template["template_id"]],
            }
            for template in templates
        ]
    except (KeyError, TypeError) as error:
        raise InputError(f"the templates in {clone / 'data/eval'} are not as released: {error!r}") from None
