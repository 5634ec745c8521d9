"""Fills in the HTML templates. Every value is escaped."""

import base64
from typing import Any

from jaxnoise.reports.canvas import plain
from jaxnoise.reports.metrics import number


def render(template: str, **values: Any) -> str:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("jaxnoise.reports"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        svg=_svg_address, percent="{:.1%}".format, number=number, plain=plain
    )
    page = environment.get_template(template).render(values)
    return page.encode(errors="replace").decode()  # A file's name need not be valid Unicode.


def _svg_address(image: bytes) -> str:
    # As an image, a chart can run no script and shares no ids or styles with the page.
    return f"data:image/svg+xml;base64,{base64.b64encode(image).decode()}"
