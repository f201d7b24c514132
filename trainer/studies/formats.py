"""Tables as Markdown, LaTeX and CSV. A name from the study's file stays text in each."""

from collections.abc import Sequence
from typing import Any

from ..publishing.markdown import inline, one_line
from ..system.tables import to_csv as csv_text
from .tables import Table

LEGEND = (
    "Accuracy is the mean ± the standard deviation over the training seeds. A difference is in points, with its paired "
    "95 % interval over the questions, which does not cover the variation between seeds."
)
LATEX = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"},
}
TEXT_COLUMNS = ("Method", "Between", "Trained on")


def to_markdown(title: str, notes: Sequence[str], tables: Sequence[Table], plots: dict[str, str]) -> str:
    """`plots` holds each image's description, by its file's name."""
    parts = [f"# {inline(title)}", *map(inline, filter(None, notes)), LEGEND]
    for table in tables:
        columns = table.columns
        lines = [
            [inline(name) for name in columns],
            ["---" if name in TEXT_COLUMNS else "---:" for name in columns],
            *([_cell(row.get(name, "")) for name in columns] for row in table.rows),
        ]
        parts += [f"## {inline(table.title)}", "\n".join(f"| {' | '.join(line)} |" for line in lines)]
        parts += map(inline, table.notes)
    parts += ["## Plots", *(f"![{inline(text)}]({name})" for name, text in plots.items())] if plots else []
    return "\n\n".join(parts) + "\n"


def _cell(text: str) -> str:
    return inline(f"x{text}")[1:]  # no list can start inside a cell, so a leading sign needs no backslash


def to_latex(tables: Sequence[Table]) -> str:
    parts = [r"% Needs \usepackage{booktabs}."]
    for table in tables:
        columns = table.columns
        cells = [columns, *([row.get(name, "") for name in columns] for row in table.rows)]
        header, *rows = (" & ".join(map(_latex, line)) + r" \\" for line in cells)
        sides = "".join("l" if name in TEXT_COLUMNS else "r" for name in columns)
        caption = _latex(" ".join([f"{table.title}.", *table.notes]))
        lines = [r"\begin{table}", r"\centering", rf"\caption{{{caption}}}", rf"\begin{{tabular}}{{{sides}}}"]
        lines += [r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}", r"\end{table}"]
        parts.append("\n".join(lines))
    return "\n\n".join(parts) + "\n"


def _latex(text: str) -> str:
    return "".join(LATEX.get(char, char) for char in one_line(text))


def to_csv(rows: Sequence[dict[str, Any]]) -> str:
    return csv_text([{one_line(name): _field(value) for name, value in row.items()} for row in rows])


def _field(value: Any) -> Any:
    return one_line(value) if isinstance(value, str) else f"{value:.6g}" if isinstance(value, float) else value
