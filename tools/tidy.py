"""Runs clang-tidy over every source file of a build, several files at a time.

Nearly all of clang-tidy's time goes on the standard and third-party headers, so files with the same flags are joined,
and pay for those once. A batch that reports anything is checked again file by file, and only those reports count.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent.resolve()
LARGEST_BATCH = 12

UNNAMED_NAMESPACE = re.compile(r"^namespace \{$(.*?)^\}  // namespace$", re.MULTILINE | re.DOTALL)
# Formatted code starts each declaration of a namespace in the first column.
DECLARATION = re.compile(
    r"^(?!template|using namespace|TEST|INSTANTIATE)\w[^(={;\n]*?(\w+)(?:\(| =| \{|\{| : |;)", re.MULTILINE
)


@dataclass
class Source:
    path: Path
    flags: list[str]
    text: str
    words: set[str]
    private_names: set[str]

    def can_join(self, other: "Source") -> bool:
        # Highway includes such a file again for each target.
        if self.flags != other.flags or "HWY_TARGET_INCLUDE" in self.words | other.words:
            return False
        if "main" in self.words & other.words:
            return False
        return not (self.private_names & other.words or other.private_names & self.words)


def read_source(entry: dict[str, str]) -> Source:
    path = Path(entry["file"])
    text = path.read_text()
    command = shlex.split(entry["command"])
    code = re.sub(r'//.*|"(?:\\.|[^"\\\n])*"', "", text)
    # A name that is only ever a member's cannot clash with a private one.
    words = set(re.findall(r"(?<![.\w])(?<!std::)(?<!->)\w+", code))
    names = {name for block in UNNAMED_NAMESPACE.findall(text) for name in DECLARATION.findall(block)}
    return Source(path, command[1 : command.index("-o")], text, words, names)


def batches(sources: list[Source]) -> list[list[Source]]:
    groups: list[list[Source]] = []
    for source in sources:
        fitting = (group for group in groups if len(group) < LARGEST_BATCH and all(map(source.can_join, group)))
        if (group := next(fitting, None)) is None:
            groups.append(group := [])
        group.append(source)
    return sorted(groups, key=len, reverse=True)


def joined(batch: list[Source]) -> str:
    """The files one after another, each less the includes of those before it."""
    lines: list[str] = []
    for source in batch:
        included = {line for line in lines if line.startswith("#include")}
        lines += [line for line in source.text.splitlines() if line not in included]
    return "\n".join(lines)


def tidy(program: str, path: Path, flags: list[str]) -> str:
    """What clang-tidy has to say of a file; nothing if it passes."""
    command = [program, "--quiet", f"--config-file={ROOT / '.clang-tidy'}", str(path), "--", *flags]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    return "" if result.returncode == 0 else f"{result.stdout}{result.stderr}{path}: clang-tidy failed\n"


def check(program: str, batch: list[Source]) -> str:
    if len(batch) > 1:
        with tempfile.NamedTemporaryFile("w", suffix=".cpp") as file:
            print(joined(batch), file=file, flush=True)
            folders = {f"-iquote{source.path.parent}" for source in batch}
            if not tidy(program, Path(file.name), [*batch[0].flags, *sorted(folders)]):
                return ""
        print("checking one by one:", *(source.path.relative_to(ROOT) for source in batch), file=sys.stderr)
    return "".join(tidy(program, source.path, source.flags) for source in batch)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder with compile_commands.json")
    parser.add_argument("--program", default="clang-tidy")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--only", default="", help="a regular expression for the files to check")
    options = parser.parse_args()

    ours = re.compile(f"{re.escape(str(ROOT))}/(src|cli|python|tests|examples|bench)/")
    entries = json.loads((options.build / "compile_commands.json").read_text())
    sources = [
        read_source(entry) for entry in entries if ours.match(entry["file"]) and re.search(options.only, entry["file"])
    ]
    if not sources:
        sys.exit(f"tidy: {options.build} has none of the project's files")
    groups = batches(sources)
    print(f"clang-tidy: {len(sources)} files in {len(groups)} batches", flush=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        sys.exit("".join(pool.map(lambda batch: check(options.program, batch), groups)) or None)


if __name__ == "__main__":
    main()
