"""Mining of the constraints that hold on every row of a table.

`sample` splits the rows, `dependencies`, `chains` and `implications` each mine one kind of
constraint, and `miner` runs them in turn.
"""
