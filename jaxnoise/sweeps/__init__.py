"""Many runs as one table of results.

`plan` says which config belongs in each cell of the table, `runs` expands cells into runs, and
`training` trains those in the sweep's `folder`. `selection` finds each cell's best setting, and
`results` writes the `tables`, the figure and the page. `dry_run` says what a sweep would `cost`.
"""
