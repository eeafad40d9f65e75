"""How graphs and results look: as text, as HTML, and as pictures.

`results.py` describes each result once, in the elements of `description.py`, and the two renderers
lay that out. They load on first use, which keeps `import irfront` quick.
"""

from irfront.displayable import RENDERERS


def _text(subject: object) -> str:
    from irfront.display import results, text_renderer

    return text_renderer.render(results.describe(subject))


def _html(subject: object) -> str:
    from irfront.display import html_renderer, results

    return html_renderer.render(results.describe(subject))


RENDERERS.update({"text": _text, "html": _html})
