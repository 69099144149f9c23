from stillface.concept import CONCEPT

EXPERIMENTS = [CONCEPT]

pytest_plugins = ["fixtures.concept"]
