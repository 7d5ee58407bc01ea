"""Files as records, for `lb produce`. Where a file can be read in two ways, it says so and does not guess.

`entries` is the front door and needs no broker; `load` sends what it yields. `source` gives text, `formats` says what
kind, `table` and `objects` read rows, and `numbers` and `timestamps` read the values in them. `jobs` is
`load` for `lb queue put`.
"""
