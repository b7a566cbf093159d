"""Writes cmake/operator_needs.txt, which tells a tailored build what ops each ONNX operator may apply.

It follows the references in the library's object files, from each operator's function to the ops that it can reach. So
it sees every branch, where running the operator would see only those that the inputs take.
"""

import argparse
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parent.parent
TABLE = ROOT / "cmake" / "operator_needs.txt"
HEADER = "# Operator, its family, and the ops that it may apply. tools/write_operator_needs.py writes this file.\n"

SYMBOL_TABLE = 2
RELOCATIONS = 4
POINTER_BYTES = 8


@dataclass(eq=False)
class Section:
    """One function or variable, since the library is compiled with a section for each."""

    name: str
    data: bytes
    # By offset: a symbol of another file, or a place in this one.
    references: dict[int, "str | tuple[Section, int]"] = field(default_factory=dict)

    def texts(self) -> Iterator[tuple[int, str]]:
        """Each std::string_view in the section, with the offset at which it ends."""
        for offset, target in self.references.items():
            if isinstance(target, tuple) and ".str" in target[0].name:
                text = text_at(target[0].data, target[1])
                if self.data[offset - POINTER_BYTES : offset] == struct.pack("<Q", len(text)):
                    yield offset + POINTER_BYTES, text


def text_at(data: bytes, start: int) -> str:
    return data[start : data.index(b"\0", start)].decode(errors="replace")


def read_object(path: Path, exported: dict[str, Section]) -> list[Section]:
    """The sections of a 64-bit ELF object file. Its global symbols are added to `exported`."""
    data = path.read_bytes()
    (start,) = struct.unpack_from("<Q", data, 0x28)
    size, count, names = struct.unpack_from("<HHH", data, 0x3A)
    headers = [struct.unpack_from("<IIQQQQII", data, start + index * size) for index in range(count)]
    contents = [data[header[4] : header[4] + header[5]] for header in headers]
    sections = [Section(text_at(contents[names], each[0]), body) for each, body in zip(headers, contents, strict=True)]

    table = next(index for index, header in enumerate(headers) if header[1] == SYMBOL_TABLE)
    symbols: list[str | tuple[Section, int]] = []
    for name_start, info, _, home, value, _ in struct.iter_unpack("<IBBHQQ", contents[table]):
        name = text_at(contents[headers[table][6]], name_start)
        symbols.append((sections[home], value) if 0 < home < count else name)
        if 0 < home < count and info >> 4 != 0:
            exported.setdefault(name, sections[home])
    for header, body in zip(headers, contents, strict=True):
        for offset, _, index, addend in struct.iter_unpack("<QIIq", body if header[1] == RELOCATIONS else b""):
            symbol = symbols[index]
            target = symbol if isinstance(symbol, str) else (symbol[0], symbol[1] + addend)
            sections[header[7]].references[offset] = target
    return sections


def reachable_ops(start: "str | tuple[Section, int]", exported: dict[str, Section]) -> list[str]:
    """The search stops at each op, since only its gradient lies beyond."""
    ops: set[str] = set()
    seen: set[Section] = set()
    pending = [start]
    while pending:
        target = pending.pop()
        section = exported.get(target) if isinstance(target, str) else target[0]
        if section is None or section in seen:
            continue
        seen.add(section)
        # Every OpDef is a variable whose name ends with _op.
        is_op = section.name.startswith(".data.") and section.name.endswith("_opE")
        names = [text for _, text in section.texts()] if is_op else []
        ops.update(names)
        if not names:
            pending.extend(section.references.values())
    return sorted(ops)


def find_needs(build: Path) -> dict[str, list[str]]:
    """By operator: its family, and then its ops."""
    objects = build / "src" / "CMakeFiles" / "tenslet.dir"
    exported: dict[str, Section] = {}
    starts: dict[str, tuple[str, str | tuple[Section, int]]] = {}
    for folder in ("core", "ops", "onnx/format", "onnx/operators", "onnx/runtime"):
        for source in sorted((ROOT / "src" / folder).rglob("*.cpp")):
            for section in read_object(objects / f"{source.relative_to(ROOT / 'src')}.o", exported):
                if source.parent.name == "operators" and section.name.endswith("9operatorsE"):
                    starts |= {name: (source.stem, section.references[end]) for end, name in section.texts()}
    return {name: [family, *reachable_ops(start, exported)] for name, (family, start) in sorted(starts.items())}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build of the whole library, such as build/dev")
    needs = find_needs(parser.parse_args().build)
    TABLE.write_text(HEADER + "".join(" ".join([name, *words]) + "\n" for name, words in needs.items()))


if __name__ == "__main__":
    main()
