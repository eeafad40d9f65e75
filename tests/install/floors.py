"""Prints pip constraints that pin each dependency of a user to its floor in pyproject.toml."""

import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
extras = project["optional-dependencies"]
for requirement in (*project["dependencies"], *extras["draw"], *extras["image"]):
    name, floor = requirement.split(">=")
    print(f"{name}=={floor}")
