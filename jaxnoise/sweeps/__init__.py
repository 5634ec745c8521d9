"""Many runs as one table of results.

`plan` says which config belongs in each cell of the table, `runs` expands cells into runs,
`training` trains those in the sweep's folder, and `results` turns them into tables and a page.
"""
