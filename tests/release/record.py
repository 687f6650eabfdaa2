"""Records what a release writes and offers: `python -m tests.release.record COMMIT`.

The folder named after the commit must hold `populate.py`, `views.sql` and `settings.toml`. This adds `data`,
`examples` and `surface.txt` to it. It needs the git history and the program `faketime`; the tests need neither.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
# The data is old from its first day, so a test that passes now does not depend on being run soon.
WRITTEN_AT = "2024-01-01 12:00:00"


def unpack(commit, target):
    archive = target / "source.tar"
    subprocess.run(["git", "archive", "--output", archive, commit], cwd=HERE.parents[1], check=True)
    subprocess.run(["tar", "-xf", archive, "-C", target], check=True)


def copy_examples(source, target):
    shutil.copytree(source / "examples", target)
    readme = (source / "README.md").read_text()
    (target / "readme").mkdir()
    for language, name in ("sql", "views.sql"), ("python", "app.py"):
        [text] = re.findall(rf"^```{language}\n(.*?)^```", readme, re.MULTILINE | re.DOTALL)
        (target / "readme" / name).write_text(text)


def record(commit):
    folder = HERE / commit
    for name in "data", "examples":
        shutil.rmtree(folder / name, ignore_errors=True)
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch)
        unpack(commit, source)
        copy_examples(source, folder / "examples")
        as_released = {"cwd": source, "env": {**os.environ, "PYTHONPATH": scratch}, "check": True}
        in_the_past = ["faketime", "-m", "--exclude-monotonic", WRITTEN_AT]
        subprocess.run([*in_the_past, sys.executable, folder / "populate.py", folder / "data"], **as_released)
        subprocess.run([sys.executable, HERE / "surface.py", folder, folder / "surface.txt"], **as_released)


if __name__ == "__main__":
    record(sys.argv[1])
