"""The table and the plot of a job's tasks on the web page.

columns   what a task has a cell for: its values, its results and what it uses
filters   what is typed into the table's filter
scans     going through a whole job for a few columns, and again only where it has changed
table     the order of the rows, and one page of them
plot      one column against another
axes      where numbers and texts lie along the plot's axes
"""
