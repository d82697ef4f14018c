"""Print each dependency of pyproject.toml, pinned to its declared minimum, as a pip requirements file."""

import sys
import tomllib
from pathlib import Path

for requirement in tomllib.loads(Path("pyproject.toml").read_text())["project"]["dependencies"]:
    if ">=" not in requirement:
        sys.exit(f"{requirement} declares no minimum version.")
    print(requirement.replace(">=", "=="))
