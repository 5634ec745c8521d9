"""Classification data: reading it, corrupting its labels, splitting it and batching it.

`sources.load` reads any source into a `dataset.Dataset`, through `arrays`, `folders`, `tables` or
`tfds_sets`.
"""
