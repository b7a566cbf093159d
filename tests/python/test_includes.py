"""tools/check_includes.py, which keeps the folders of src/ in layers."""

import runpy
import shutil
from pathlib import Path

import pytest

TOOL = Path(__file__).parents[2] / "tools/check_includes.py"


@pytest.mark.parametrize(
    ("below", "cycle"),
    [
        ({"a": {"b"}, "b": {"c"}, "c": {"a"}}, {"a", "b", "c"}),
        ({"a/x": {"a/y"}, "a/y": {"a/x"}}, {"a/x", "a/y"}),
        ({"a/x": {"b"}, "b": {"a/y"}}, {"a", "b"}),
        ({"a/b/x": {"a/c"}, "a/c": {"a/b/y"}}, {"a/b", "a/c"}),
        ({"a": {"a/x"}, "a/x": {"a"}}, {"a", "a/x"}),
        ({"a/x": {"a", "a/y", "b"}, "a/y": {"b"}, "c": {"a/x"}}, set()),
    ],
)
def test_a_cycle_is_found_at_any_level_of_folders(below, cycle):
    assert set(runpy.run_path(TOOL)["find_cycle"](below)) == cycle


def test_only_the_platform_includes_the_systems_headers(tmp_path):
    for folder in ("tools", "src/io", "src/base/platform"):
        (tmp_path / folder).mkdir(parents=True)
    for file in ("src/io/a.cpp", "src/base/platform/b.cpp"):
        (tmp_path / file).write_text("#include <vector>\n#include <zlib.h>\n#include <unistd.h>\n")
    faults = runpy.run_path(shutil.copy(TOOL, tmp_path / "tools"))["faults"]()
    assert list(faults) == ["src/io/a.cpp: only base/platform may include the system's unistd.h"]
