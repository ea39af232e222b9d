"""Running a suite row by row, as a Markdown table."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks.machine import description

RESULTS = Path(__file__).parent / "results"

type Cell = str | float | Exception
type Row = Mapping[str, Cell]


@dataclass(frozen=True)
class Suite:
    """`measure` gives a case's cells by column, and leaves out those that do not apply."""

    columns: Sequence[str]
    cases: Collection[str]
    measure: Callable[[str], Row]
    draw: Callable[[Mapping[str, Row]], None] | None = None


def run(title: str, suite: Suite, names: Sequence[str] = ()) -> bool:
    """Print each row once it is measured, and save a whole table. False if any case failed."""
    lines: list[str] = []

    def show(*new: str) -> None:
        lines.extend(new)
        print(*new, sep="\n", flush=True)

    show(f"# {title.capitalize()}", "", description(), "")
    show(_line(["Case", *suite.columns]), _line(["---"] + ["---:"] * len(suite.columns)))
    rows: dict[str, Row] = {}
    for name in names or suite.cases:
        try:
            rows[name] = suite.measure(name)
        except Exception as error:
            rows[name] = {suite.columns[0]: error}
        show(_line([name, *(rows[name].get(column, "–") for column in suite.columns)]))
    print()
    if not names:
        RESULTS.mkdir(exist_ok=True)
        (RESULTS / f"{title}.md").write_text("\n".join(lines) + "\n", encoding="utf-8")
        if suite.draw:
            suite.draw(rows)
    return not any(isinstance(cell, Exception) for row in rows.values() for cell in row.values())


def text_of(cell: Cell) -> str:
    """Numbers get three significant digits, which is already more than a timing can bear."""
    if isinstance(cell, Exception):
        message = " ".join(str(cell).split()).replace("|", r"\|")
        return f"**{type(cell).__name__}**: {message[:160]}"
    return cell if isinstance(cell, str) else f"{float(f'{cell:.3g}'):,.12g}"


def _line(cells: Iterable[Cell]) -> str:
    return f"| {' | '.join(map(text_of, cells))} |"
