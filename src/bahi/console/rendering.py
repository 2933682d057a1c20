"""Sets up the templates, which escape everything, and the filters that they may call."""

import jinja2

from bahi import __version__
from bahi.console import drawings, formats, messages

_FILTERS = (
    *(formats.money, formats.debited, formats.credited, formats.total),
    *(formats.when, formats.day, formats.age),
    *(formats.counted, formats.words, formats.document, formats.message),
    *(messages.linked, messages.without_flags, messages.sentence),
)

TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("bahi.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.filters |= {function.__name__: function for function in _FILTERS}
TEMPLATES.filters["exact"] = int  # Jinja's own `int` falls back on floats.
TEMPLATES.globals |= {"url": formats.url, "drawings": drawings, "version": __version__}
