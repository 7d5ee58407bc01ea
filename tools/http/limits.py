"""Every bound on what HTTP callers may ask of a broker. The one on connections is in `door.py`."""

HEAD_BYTES = 32 * 2**10
HEAD_S = 15
"""For a request's line and headers to arrive, and so also how long an idle connection is kept."""
BODY_BYTES = 2**20
BODY_S = 30
BODIES_BYTES = 32 * 2**20
"""Of all requests in progress."""
SMALL_BODY_BYTES = 8 * 2**10
"""One of these is let in even when large ones have used all that up."""
LINGER_S = 2
"""How long the rest of a refused request is read and dropped, so that its sender gets to see the refusal."""
WEBSOCKET_MESSAGE_BYTES = 2**10

JSON_DEPTH = 64
RECORDS_PER_REQUEST = 1000
HEADERS_PER_RECORD = 32
JOBS_PER_REQUEST = 100

PAGE_BYTES = 128 * 2**10
"""A page ends with the record that takes it past this."""
READS_AT_ONCE = 4
"""From each broker. Only these hold fetched batches."""
WAITING_SHARE = 0.75
"""Of the connections, for streams and long polls."""
UNSENT_BYTES = 32 * 2**20
"""Of all replies that wait for slow readers."""
STALL_S = 60
HEARTBEAT_S = 15
WAIT_S = 60

HOLD_S = 1
"""How long a request waits for room or sits out a throttle before it is refused."""
BROKER_S = 10
"""How long a request keeps trying through trouble in the cluster."""
