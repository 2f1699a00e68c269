"""Checks that the folders of runtime/ depend one way, as the table in docs/architecture.md says."""

import re
import sys
from pathlib import Path

RUNTIME = Path("runtime")
ROW = re.compile(r"^\| `([\w/]+)/` \|.*\|(.*)\|$", re.MULTILINE)
INCLUDE = re.compile(r'^#include "([\w/]+)/[\w.]+"', re.MULTILINE)


def read_table() -> dict[str, set[str]]:
    rows = ROW.findall(Path("docs/architecture.md").read_text())
    everything = {folder for folder, _ in rows}
    return {folder: everything if "All" in uses else set(re.findall(r"`([\w/]+)`", uses)) for folder, uses in rows}


def reach(folder: str, table: dict[str, set[str]]) -> set[str]:
    """A folder may also use whatever those in its row may."""
    found = {folder}
    for _ in table:
        found = found.union(*(table[each] for each in found))
    return found


def layer_of(folder: Path, table: dict[str, set[str]]) -> str | None:
    return next((str(each) for each in [folder, *folder.parents] if str(each) in table), None)


def main() -> None:
    table = read_table()
    faults = []
    for path in sorted(RUNTIME.glob("*/**/*.*")):
        layer = layer_of(path.parent.relative_to(RUNTIME), table)
        if layer is None:
            faults += [] if path.is_relative_to(RUNTIME / "include") else [f"{path}: its folder is not in the table"]
            continue
        for folder in INCLUDE.findall(path.read_text()):
            used = layer_of(Path(folder), table)
            if used and used not in reach(layer, table):
                faults.append(f"{path}: {layer}/ may not use {used}/")
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
