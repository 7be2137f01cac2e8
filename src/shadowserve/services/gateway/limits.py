"""What a gateway worker accepts. Past each limit the refusal is immediate."""

BODY_BYTES = 8 << 20  # after decompression
HEADER_BYTES = 32 << 10  # the request line, the headers, and any chunk extensions and trailers
ROWS = 10_000  # or labels
NESTING = 32
ID_CHARACTERS = 256
READ_SECONDS = 10.0  # from a request's first byte to its last
IDLE_SECONDS = 1260.0  # longer than Java's pool keeps a connection, so that callers close first
LINGER_SECONDS = 2.0  # after a refusal: closing on a caller that is still sending would destroy the reply

# Past these, the answer is 503.
CONNECTIONS = 4096  # or fewer, if the hard limit on open files is too low
HELD_BYTES = 128 << 20  # of bodies that are being read or are waiting, after decompression
WAITING = 256  # per endpoint: requests that are too slow to score on the event loop
WAIT_SECONDS = 10.0
