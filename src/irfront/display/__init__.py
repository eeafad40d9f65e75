"""How graphs and results look: as text, as HTML, and as pictures."""

from irfront.displayable import RENDERERS


def _text(subject: object) -> str:
    from irfront.display import results

    return results.TEXT[type(subject)](subject)


def _html(subject: object) -> str:
    from irfront.display import results

    return results.HTML[type(subject)](subject)


RENDERERS.update(text=_text, html=_html)
