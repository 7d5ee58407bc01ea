"""The trio client. It speaks Kafka's protocol through `wire`, and knows nothing of the broker's insides.

Start at `client`, the front door. `cluster` finds brokers and `connection` talks to one. `dispatch` carries each
partition's work to its leader, for `producer` (with `outbox`) and for `fetcher`. What is fetched reaches the caller
through `inbox`, which knows what has been processed. `replay` decides what to fetch, or for a `consumer` its `member`,
which asks its `membership`. `topics`, `groups`, `acls`, `quotas` and `users` are the admin calls. `table` makes rows of
a replay, and `portal` and `twins` make the blocking API. Each folder says where to start in it.
"""
