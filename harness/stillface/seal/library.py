"""The part of the library that a seal covers: what can turn a verdict, and nothing that only makes it sooner.

That is the code which lays out stages or draws estimates, by its text, and each stage by its version. How a
stage is computed is left out: whoever changes its result must raise its version, or stored results go stale.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from stillface.experiment import Experiment
from stillface.seal.files import content, files_under
from stillface.store.results import sha256

LIBRARY = Path(__file__).parents[1]
STATISTICS = (
    "statistics",
    *(
        f"comparison/{name}.py"
        for name in ("conditions", "design", "expression", "nulls", "series", "shifts", "usability")
    ),
    # These judges are programs, so their text is their version.
    *("judges/builtin.py", "judges/sentences.py", "judges/offline"),
)
# The folders of the core that hold stages.
STAGES = ("comparison", "instruments", "judges", "models")
STAGED = re.compile(r"^@staged\(\s*version=(\d+).*?^def (\w+)", re.MULTILINE | re.DOTALL)


def analysis_of(experiments: Sequence[Experiment]) -> dict[str, str]:
    """A hash for each file, and a version for each `stage NAME`."""
    modules = [name.split(".")[1:] for one in experiments for name in one.design.sealed_modules]
    files = [name for part in STATISTICS for name in files_under(LIBRARY, part)]
    files += ["/".join(module) + ".py" for module in modules]
    sealed = {name: sha256(content(LIBRARY / name)) for name in files}
    for folder in {*STAGES, *(module[0] for module in modules)}:
        for file in (LIBRARY / folder).rglob("*.py"):
            sealed |= {f"stage {name}": version for version, name in STAGED.findall(content(file).decode())}
    return dict(sorted(sealed.items()))
