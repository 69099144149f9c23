pytest_plugins = ["fixtures.gates", "fixtures.suppression", "fixtures.controls", "fixtures.express01"]
