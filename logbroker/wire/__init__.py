"""The bytes on the wire and on disk, with no I/O.

`schema` says how a message is declared, `messages` declares them, `codec` compiles readers and writers, and `frames`
adds the headers. `batch` is the record batch; `kernel` holds the loops over its records.
"""
