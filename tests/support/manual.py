"""The code blocks of a page of the manual."""

import re
from pathlib import Path

RELEASED_DOCS = Path(__file__).parents[1] / "released_docs"


def sections(page):
    """Return the language and text of each block, by the heading that it stands under."""
    found, heading = {}, None
    pattern = r"^```(\w+)\n(.*?)^```|^#+ ([^\n]*)"
    for language, text, title in re.findall(pattern, page.read_text("utf-8"), re.S | re.M):
        if title:
            heading = title
        else:
            found.setdefault(heading, []).append((language, text))
    return found
