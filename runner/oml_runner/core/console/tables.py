"""Tables of unstyled text, which read the same on a terminal and in a pipe."""

import io
from collections.abc import Iterable

from rich.console import Console, JustifyMethod
from rich.table import Column, Table
from rich.text import Text


def as_table(
    rows: Iterable[Iterable[object]], justify: JustifyMethod = "right", width: int = 10_000
) -> str:
    """Align the rows. `justify` is for all columns but the first, and they wrap at `width`."""
    cells = [[Text(str(cell)) for cell in row] for row in rows]
    others = (Column(justify=justify) for _ in range(1, max(map(len, cells), default=0)))
    table = Table.grid(Column(no_wrap=True), *others, padding=(0, 3))
    for row in cells:
        table.add_row(*row)
    text = io.StringIO()
    Console(file=text, width=width, force_terminal=False, force_jupyter=False).print(table)
    return "\n".join(map(str.rstrip, text.getvalue().splitlines()))
