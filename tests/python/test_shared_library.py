"""The shared library exports what the public headers declare, and hides the rest."""

import re
import subprocess
from pathlib import Path

import pytest

import tenslet as tl

ROOT = Path(__file__).parents[2]
LIBRARIES = Path(tl.__file__).parents[2] / "src"

pytestmark = pytest.mark.skipif(not (LIBRARIES / "libtenslet.so").exists(), reason="it is not in the build folder")


def symbols(name, *options):
    """Those with code or data of their own, which a program cannot make from the headers."""
    lines = subprocess.check_output(["nm", "--demangle", *options, LIBRARIES / name], text=True)
    return set(re.findall(r"^\w+ [TDRB] (.*)", lines, re.MULTILINE))


def declared_details():
    names = {"operator"}
    for header in ROOT.glob("include/**/*.h"):
        for block in re.findall(r"^namespace (?:tenslet::)?detail \{\n(.*?)^\}  // ", header.read_text(), re.S | re.M):
            names.update(re.findall(r"^(?:class|struct) (\w+)[^;\n]*\{", block, re.M))
            names.update(re.findall(r"^[\w\[][^(=\n]*?(\w+)\([^{;]*;", block, re.M))
    return names


def detail_of(symbol):
    found = re.match(r"tenslet::detail::(\w+)", symbol)
    return found and found.group(1)


def test_all_that_a_program_can_name_is_exported():
    declared = declared_details()
    assert {"retain", "RecurrentLayer"} <= declared
    public = {name for name in symbols("libtenslet.a") if name.startswith("tenslet::")}
    public = {name for name in public if detail_of(name) in {None, *declared}}
    assert public - symbols("libtenslet.so", "--dynamic") == set()


def test_the_rest_is_hidden():
    for_mpi = {"allocate_tensor", "check_writable", "dense_strides", "elements_of", "format_message"}
    exported = symbols("libtenslet.so", "--dynamic")
    assert all(name.startswith("tenslet::") for name in exported)
    assert set(map(detail_of, exported)) - declared_details() == {None, *for_mpi}
