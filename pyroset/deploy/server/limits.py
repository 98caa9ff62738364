"""What the server takes on at most. It imports nothing heavy, so that --help can show the defaults."""

from dataclasses import dataclass

BODIES_HELD, SECONDS_TO_SEND = 16, 60
SECONDS_TO_LINGER = 30
"""For which the rest of a refused body is read and dropped. It is nginx's default."""


@dataclass(frozen=True)
class Limits:
    body_mb: int = 32
    """Of one request. All requests together may hold BODIES_HELD times that."""
    files: int = 64
    """In one request."""
    queue: int = 512
    """Images that have been taken on and not yet answered."""

    @property
    def body_bytes(self) -> int:
        return self.body_mb << 20
