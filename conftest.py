from stillface.express01 import EXPRESS01
from stillface.suppression import SUPPRESSION

# In the order in which they run. Express01 builds on the suppression experiment's fine-tune.
EXPERIMENTS = [SUPPRESSION, EXPRESS01]

pytest_plugins = ["fixtures.gates", "fixtures.suppression", "fixtures.controls", "fixtures.express01"]
