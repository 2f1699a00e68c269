"""Tables and a chart, as the docs show them."""

from collections.abc import Iterable
from pathlib import Path


def name_of(model: Path) -> str:
    return model.parent.name if model.stem == "model" else model.stem


def print_table(title: str, heading: list[str], rows: Iterable[Iterable[object]]) -> None:
    print(f"\n### {title}\n")
    for row in heading, ["---"] + ["---:"] * (len(heading) - 1), *rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)


def print_chart(title: str, groups: dict[str, dict[str, float]], bar_per_unit: int = 12) -> None:
    print(f"\n### {title}\n\n```")
    width = max(map(len, groups)) + 2
    for group, bars in groups.items():
        for i, (name, value) in enumerate(bars.items()):
            print(f"{'' if i else group:{width}}{name:14}{'█' * round(bar_per_unit * value)} {value:.2f}")
    print("```")


def figure(value: float) -> str:
    """To three digits, or all of its whole ones."""
    return f"{value:.0f}" if value >= 99.95 else f"{value:#.3g}"
