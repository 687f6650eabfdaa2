"""All that a release offered is still offered."""

import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent
RELEASES = sorted(file.parent for file in HERE.glob("*/surface.txt"))


@pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)
def test_the_released_surface_is_a_subset_of_todays(release, tmp_path):
    listing = tmp_path / "surface.txt"
    subprocess.run([sys.executable, "-m", "tests.release.surface", release, listing], cwd=HERE.parents[1], check=True)
    offered = set(listing.read_text().splitlines())
    assert [line for line in (release / "surface.txt").read_text().splitlines() if line not in offered] == []
