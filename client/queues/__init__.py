"""Work queues, through the broker's own calls. Start at `queue`, the front door; `admin` has the client's calls.

Jobs are checked by `putting`, and go out by the `post`, as replies do. A `crew` runs a handler: a `link` to each broker
takes jobs when `turns` lets it, `sizing` says how many may run, and `locks` keeps and settles them. `calling`,
`fan_out`, `dead` and `redrive` are one call each.
"""
