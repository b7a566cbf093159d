"""Other people's text in the `tenslet` command: labels, and the names in files."""

import html
import json
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
from command_line import A, declare, save_identity
from command_line import tenslet as tenslet
from onnx import helper
from onnx_graphs import make_model

LABELS = ["tabby, cat", "crème brûlée", "犬"]
LINES = "\n".join(LABELS)


def classify(tenslet, contents, status=0):
    save_identity([1, 3])
    np.save("scores.npy", np.float32([[3, 2, 1]]))
    Path("labels.txt").write_bytes(contents)
    printed = tenslet("run identity.onnx -i scores.npy --labels labels.txt --json", status)
    return printed if status else [entry.get("label") for entry in json.loads(printed)["outputs"][0]["top"]]


@pytest.mark.parametrize(
    "contents",
    [
        LINES,
        f"\ufeff{LINES}\n",
        f"{LINES}\n\n\n",
        f"\ufeff{LINES}\n \n\t\n".replace("\n", "\r\n"),
        f"\n{LINES}",
        *(LINES.replace("\n", ending) for ending in ("\r", " \n", "\n\n", "\r\r\n")),
    ],
)
def test_labels_are_read_however_they_were_saved(tenslet, contents):
    assert classify(tenslet, contents.encode()) == LABELS


def test_a_blank_line_between_labels_keeps_the_place_of_a_class(tenslet):
    assert classify(tenslet, b"cat\n\ndog\n\n") == ["cat", None, "dog"]
    assert "has 2 lines" in classify(tenslet, b"cat\ndog\n\n", 1)


@pytest.mark.parametrize(("encoding", "line"), [("utf-16", 1), ("utf-16-le", 1), ("utf-32", 1), ("cp1252", 2)])
def test_labels_that_are_not_utf8_are_refused(tenslet, encoding, line):
    assert f"line {line} is not UTF-8" in classify(tenslet, "cat\ncrème\ndog".encode(encoding), 1)


def save_named(name, operator="Relu"):
    nodes = [helper.make_node(operator, [f"x{name}"], [f"y{name}"], name=name)]
    model = make_model(nodes, {f"x{name}": declare(f"x{name}", [name])}, [f"y{name}"])
    model.producer_name = name
    helper.set_model_props(model, {name: name})
    onnx.save(model, "named.onnx")


@pytest.mark.parametrize("control", "\x1b\x07\x7f\x9b\x9d\u061c\u200f\u202e\u2066\u2069\ufeff", ids=ascii)
def test_no_control_character_reaches_the_terminal(tenslet, control):
    name = f"a{control}31m"
    safetensors.numpy.save_file({name: A[0], "b": A}, "named.safetensors", {name: name})
    np.save("x.npy", A[0])
    Path("labels.txt").write_text(f"{name}\nb\nc")
    save_named(name)
    for line in (
        "inspect named.onnx",
        "inspect named.safetensors",
        "run named.onnx -i x.npy --labels labels.txt",
        "bench named.onnx --runs 1 --profile",
        "optimize named.onnx -o out.onnx --sample x.npy",
    ):
        text, as_json = tenslet(line), tenslet(f"{line} --json")
        assert control not in text + as_json
        assert re.search(rf"a\\(x|u0*){ord(control):02x}31m", text)
        assert name in json.dumps(json.loads(as_json), ensure_ascii=False).replace(json.dumps(control)[1:-1], control)
    assert control not in tenslet("inspect named.onnx --dot")

    Path(name).write_bytes(b"\x89PNG")
    for line, status in (
        ("run named.onnx", 1),
        ("run named.onnx -i named.safetensors", 1),
        (f"run named.onnx -i {name}", 1),
        (f"convert {name} out.npz", 1),
        (f"kernels {name}", 1),
        (f"inspect a.npy {name}", 2),
    ):
        assert control not in tenslet(line, status)
    save_named(name, operator=name)
    assert control not in tenslet("inspect named.onnx") + tenslet("run named.onnx", 1)


def test_other_scripts_are_shown_as_they_are(tenslet):
    name = "犬 \u0646\u0627\u0645\u0647\u200c\u0647\u0627 \U0001f415"
    save_named(name)
    assert all(name in tenslet(f"inspect named.onnx {option}") for option in ("", "--json", "--dot"))


@pytest.mark.parametrize("name", ["&lt;b&gt;", "&#27;&amp;", r"\N\G\l", '"]; n9 [label="', "<b>{a|b}\\"])
def test_a_name_stays_text_for_graphviz(tenslet, name):
    save_named(name)
    label = re.search(r'shape=box, label="Relu\\n((?:[^"\\]|\\["\\])*)"\];', tenslet("inspect named.onnx --dot"))[1]
    assert html.unescape(re.sub(r"\\(.)", r"\1", label)) == name
