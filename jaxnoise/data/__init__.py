"""Classification data: reading it, corrupting its labels, splitting it and batching it.

`sources.load` reads any source into a `dataset.Dataset`, through `arrays`, `folders`, `tables`,
`tfds_sets` or `web_images`. `account` says what it used and what it left out.
"""
