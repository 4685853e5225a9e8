"""Reading the user's own tables and treebanks as tasks.

A table goes through `table_files` (cells), `columns` (their roles), `records` (rows), `labels`,
`splitting` and `leaks`, all called from `table_tasks`. Tagged words go through `conll`, called from
`word_tasks`.
"""
