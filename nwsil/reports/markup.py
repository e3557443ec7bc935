"""HTML in which users' text stays text."""

import html
from collections.abc import Iterable


class Markup(str):
    """HTML. Any other string is text, and is escaped on its way into a tag."""


def tag(name: str, /, *children: str | Iterable[str], **attributes: object) -> Markup:
    parts = (x for child in children for x in ([child] if isinstance(child, str) else child))
    inner = "".join(part if isinstance(part, Markup) else html.escape(part) for part in parts)
    settings = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(str(value))}"'
        for key, value in attributes.items()
    )
    end = "" if name in ("img", "meta") else f"{inner}</{name}>"
    return Markup(f"<{name}{settings}>{end}" + "\n" * (name not in ("b", "span")))
