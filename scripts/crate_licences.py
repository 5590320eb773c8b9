"""crate_licences.py TARGET: prints the licences of the crates that `defib` and `defib-agent` are built from."""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
LICENCE_FILES = ("licen", "copying", "copyright", "notice", "unlicense")


def cargo(*arguments: str) -> str:
    command = ["cargo", *arguments, "--locked"]
    return subprocess.run(command, cwd=PROJECT, check=True, stdout=subprocess.PIPE, text=True).stdout


def main(target: str) -> None:
    # Build dependencies count, since the names of PCI devices come from one.
    tree = cargo("tree", "-p", "defib", "-p", "defib-agent", "--edges=no-dev", "--prefix=none", f"--target={target}")
    used = {tuple(line.split()[:2]) for line in tree.splitlines()}
    crates_by_text: dict[str, list[str]] = defaultdict(list)
    print("defib is built from these Rust crates. The texts that they come with follow the list.\n")
    for crate in json.loads(cargo("metadata", "--format-version=1", f"--filter-platform={target}"))["packages"]:
        if crate["source"] is None or (crate["name"], f"v{crate['version']}") not in used:
            continue
        name = f"{crate['name']} {crate['version']}"
        print(f"{name}: {crate['license']}", *crate["authors"], sep="; ")
        for file in sorted(Path(crate["manifest_path"]).parent.iterdir()):
            if file.is_file() and file.name.lower().startswith(LICENCE_FILES):
                crates_by_text[file.read_text(encoding="utf-8", errors="replace").strip()].append(name)
    for text, names in crates_by_text.items():
        print(f"\n{'=' * 80}\n{', '.join(names)}\n\n{text}")


if __name__ == "__main__":
    main(sys.argv[1])
