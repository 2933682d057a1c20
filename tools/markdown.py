"""The pieces of Markdown that the generated reference pages share."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

REFERENCE = Path(__file__).parents[1] / "docs/reference"
MARKER = "<!-- `make generate` writes the rest of this page. Do not edit it here. -->"


def with_generated(page: Path, blocks: Iterable[str]) -> dict[Path, str]:
    """Return a page's text, with these blocks in place of everything after its marker."""
    by_hand = page.read_text().partition(MARKER)[0].rstrip()
    return {page: "\n\n".join([by_hand, MARKER, *filter(None, blocks)]) + "\n"}


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a table, or nothing if it has no rows."""
    lines = [_row(headings), "|" + "---|" * len(headings), *map(_row, rows)]
    return "\n".join(lines) if rows else ""


def link_to(heading: str) -> str:
    """Return a link to a heading on the same page."""
    anchor = re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
    return f"[{heading}](#{anchor})"


def _row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"
