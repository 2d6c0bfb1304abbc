"""How a field shows itself in a notebook."""

from __future__ import annotations

import base64
import html
import io
from typing import TYPE_CHECKING

from PIL import Image

from inr.viz.drawing import Panel
from inr.viz.pictures import field_panels

if TYPE_CHECKING:
    from inr.field.field import Field

_SIZE = {"image": 512}
_USUAL_SIZE = 256


def to_html(field: Field) -> str:
    """Pictures and a table of facts, in one piece of HTML that loads nothing from elsewhere."""
    facts: dict[str, object] = {"parameters": field.parameters}
    if (info := field.frame.grid) is not None:
        facts |= {"axes": info.axes, "unit": info.unit, "channels": ", ".join(info.channel_names or ())}
    else:
        facts["bounds"] = " x ".join(f"[{low:.4g}, {high:.4g}]" for low, high in field.bounds.T)
    rows = "".join(
        f"<tr><th>{html.escape(name)}</th><td>{html.escape(figure_text(value))}</td></tr>"
        for name, value in (facts | field.report).items()
        if value not in (None, "")
    )
    figures = "".join(map(_figure, field_panels(field, _SIZE.get(field.kind, _USUAL_SIZE))))
    return (
        f"<div><code>{html.escape(repr(field))}</code>"
        f'<div style="display:flex;flex-wrap:wrap;gap:1em;align-items:flex-start">{figures}<table>{rows}</table></div>'
        "</div>"
    )


def figure_text(value: object) -> str:
    return f"{value:.5g}" if isinstance(value, float) else f"{value:,}" if isinstance(value, int) else str(value)


def _figure(panel: Panel) -> str:
    png, caption = io.BytesIO(), html.escape(panel.caption)
    Image.fromarray(panel.pixels).save(png, "PNG")
    source = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    return f'<figure style="margin:0"><img src="{source}" alt="{caption}"><figcaption>{caption}</figcaption></figure>'
