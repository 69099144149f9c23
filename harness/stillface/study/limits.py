"""Limits of size, each well above real use. They stop a slip or the wrong file before it costs hours."""

from pathlib import Path

from stillface.errors import InputError

# Any one file, and a workbook once it is unpacked. The bundled narratives take under 1 MB.
FILE_BYTES = 200_000_000
# The bundled study has 1,368 narratives, and judges a few thousand replies.
ROWS = 200_000
COLUMNS = 1_000
# About 25,000 tokens, so a reply with its prompt and rubric fits Claude's context.
TEXT_CHARACTERS = 100_000
# The bundled study has 240. A bootstrap holds 2,000 weights for each.
DISCLOSURES = 25_000
# The bundled study has 171. Some figures compare every pair.
EMOTIONS = 2_000
# The states of each are kept at every depth.
CONVERSATIONS = 10_000


def check_size(where: Path | str, count: int, limit: int, unit: str) -> None:
    if count > limit:
        raise InputError(f"{where} has more than {limit:,} {unit}, which is the limit")
