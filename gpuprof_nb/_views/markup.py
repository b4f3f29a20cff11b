"""Small pieces of HTML. A saved notebook has no style sheet, so their styles are inline.

They keep to the styles that Jupyter leaves in an untrusted notebook.
"""

MUTED = "opacity:0.72"


def styled(html: str, style: str) -> str:
    return f'<span style="{style}">{html}</span>'


def folded(summary: str, body: str, name: str, indent_px: int = 14) -> str:
    """Of two pieces of HTML, of which the second is shown on demand. `name` is its class."""
    return (
        f'<details class="{name}"><summary style="cursor:pointer;display:list-item">{summary}</summary>'
        f'<div style="margin:0 0 6px {indent_px}px">{body}</div></details>'
    )
