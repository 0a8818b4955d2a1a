"""Writes the stored results into the docs. A table follows a comment that names the function that gives its rows."""

import re
from functools import partial
from pathlib import Path

import figures
import tables_masks
import tables_measurements
import tables_performance
import tables_raise
import tables_repair
import tables_statemask

DOCS = Path(__file__).parents[1] / "docs"
PAGES = {
    "measurements": vars(tables_measurements),
    "performance": vars(tables_performance),
    "repair": vars(tables_repair),
    "results": vars(tables_masks) | vars(tables_statemask) | vars(tables_raise),
}


def table(rows_of: dict, marker: re.Match[str]) -> str:
    header, *rows = rows_of[marker[1]]()
    rows = [header, ["---"] * len(header), *rows] if rows else []
    lines = (f"| {' | '.join(map(str, row))} |\n" for row in rows)
    return f"<!-- {marker[1]} -->\n{re.sub(r'(?<=[ (])-(?=[0-9])', '−', ''.join(lines))}"


if __name__ == "__main__":
    for name, rows_of in PAGES.items():
        page = DOCS / f"{name}.md"
        text = re.sub(r"<!-- (\w+) -->\n(?:\|.*\n)*", partial(table, rows_of), page.read_text(encoding="utf-8"))
        page.write_text(text, encoding="utf-8")
    figures.draw(DOCS / "figures")
