#!/usr/bin/env python3
"""Print pip constraints that hold each dependency to its declared minimum, for `make oldest`."""

import re
import tomllib
from pathlib import Path

if __name__ == "__main__":
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = (line for lines in project["optional-dependencies"].values() for line in lines)
    for requirement in (*project["dependencies"], *extras):
        if match := re.match(r"([\w-]+)>=([\d.]+)", requirement):
            print(f"{match[1]}=={match[2]}")
