"""docs/operators.md lists what the command says that it reads. Run this file to write the list again."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/operators.md"
BEGIN, END = "test_operator_list.py -->\n", "<!-- End of the generated part -->"


def table(headings, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in [headings, ["---"] * len(headings), *rows])


def fresh_page(operators):
    families, limits = defaultdict(list), defaultdict(list)
    for operator in operators:
        if operator["family"] != "Custom":
            families[operator["family"]].append(operator["name"])
            limits[operator["limits"]].append(operator["name"])
    listed = table(["Family", "Operators"], [(family, ", ".join(names)) for family, names in families.items()])
    limited = table(["Operators", "Limits"], [(", ".join(names), text) for text, names in limits.items() if text])
    before, rest = PAGE.read_text().split(BEGIN)
    return f"{before}{BEGIN}\n{listed}\n{limited}\n{rest[rest.index(END) :]}"


def test_the_page_is_not_stale(tern):
    operators = json.loads(tern("operators", "--json"))
    assert PAGE.read_text() == fresh_page(operators), f"run {__file__} to write the list again"
    custom = PAGE.read_text().split("## Custom operators")[1]
    assert [op["name"] for op in operators if op["family"] == "Custom" and op["name"] not in custom] == []
    assert [line.split()[1] for line in tern("operators").splitlines()] == [op["name"] for op in operators]


if __name__ == "__main__":
    PAGE.write_text(fresh_page(json.loads(subprocess.check_output(["build/release/tern", "operators", "--json"]))))
