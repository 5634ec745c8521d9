"""Makes the API reference show docstrings' `>>>` examples as code. Markdown would quote them."""

import re

import griffe

EXAMPLE = re.compile(r"^>>> .*(\n.+)*", re.MULTILINE)


class FenceExamples(griffe.Extension):
    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            obj.docstring.value = EXAMPLE.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)
