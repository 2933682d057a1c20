"""Results, as a table and a chart."""

from dataclasses import dataclass
from html import escape
from pathlib import Path


@dataclass(frozen=True)
class Result:
    measure: str
    value: float
    unit: str
    target: float | None = None
    aim: float | None = None
    detail: str = ""
    lower_is_better: bool = False

    def share_of(self, goal: float) -> float:
        """1 or more if the goal is met."""
        return goal / self.value if self.lower_is_better else self.value / goal

    @property
    def verdict(self) -> str:
        if self.target is None:
            return ""
        if self.share_of(self.target) < 1:
            return "short"
        return "aim met" if self.aim and self.share_of(self.aim) >= 1 else "met"

    def shown(self, value: float | None) -> str:
        if value is None:
            return ""
        return f"{value:.3g} {self.unit}" if value < 1000 else f"{value:,.0f} {self.unit}"


def line(result: Result) -> str:
    """One result by itself, to print as soon as it is known."""
    goal = f" ({result.verdict}; target {result.shown(result.target)})" if result.target else ""
    return f"{result.measure}: {result.shown(result.value)}{goal}; {result.detail}".rstrip("; ")


def table(results: list[Result]) -> str:
    rows = [["Measure", "Result", "Target", "Aim", "", "From"], ["---"] * 6]
    for result in results:
        figures = [result.shown(value) for value in (result.value, result.target, result.aim)]
        rows.append([result.measure, *figures, result.verdict, result.detail])
    widths = [max(len(row[column]) for row in rows) for column in range(5)] + [0]
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def draw_chart(results: list[Result], path: Path) -> None:
    """A bar for each measure, scaled so that every target is on one line and longer is better."""
    left, unit, row, longest = 480, 150, 26, 2.5
    bars = [(result, result.share_of(result.target)) for result in results if result.target]
    height = row * len(bars) + 50
    shapes = [f'<rect width="960" height="{height}" fill="white"/>']
    for index, (result, share) in enumerate(bars):
        top = 34 + row * index
        width = unit * min(share, longest)
        colour = "#c2571a" if result.verdict == "short" else "#2b7a78"
        shapes += [
            f'<text x="{left - 8}" y="{top + 14}" text-anchor="end">'
            f"{escape(result.measure)}</text>",
            f'<rect x="{left}" y="{top}" width="{width:.0f}" height="18" fill="{colour}"/>',
            f'<text x="{left + max(width, unit) + 6:.0f}" y="{top + 14}">'
            f"{escape(result.shown(result.value))}</text>",
        ]
    shapes += [
        f'<path d="M{left + unit} 26V{height - 14}" stroke="black" stroke-dasharray="4"/>',
        f'<text x="{left + unit}" y="18" text-anchor="middle">target (longer is better)</text>',
    ]
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 960 {height}" '
        f'font-family="sans-serif" font-size="13">\n' + "\n".join(shapes) + "\n</svg>\n"
    )
