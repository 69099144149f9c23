pytest_plugins = ["fixtures.gates", "fixtures.suppression"]
