"""What a local server was started with."""

from collections.abc import Collection, Mapping
from pathlib import Path

import attrs
from attrs import validators

HOST = "127.0.0.1"
DATABASE = "/local"
NODE_ID = 1
JOIN_LIMIT_BYTES = 48 * 2**20


@attrs.frozen
class Tls:
    """What a local server needs to serve `grpcs://`: `Tls(certificate, private_key)`.

    Attributes:
        certificate: The certificate chain, in PEM. It must name the address 127.0.0.1.
        private_key: Its key, in PEM.
    """

    certificate: bytes
    private_key: bytes = attrs.field(repr=False)


@attrs.define(kw_only=True)
class Limits:
    """The sizes that `LocalServer` has no argument for. They are read at each use, so a test may set them any time."""

    result_part_bytes: int = 4_000_000  # the most that one part of a query's result holds, unless it is a single row
    feed_bytes_per_second: int = 2**20  # what a feed's partition says that it takes, and with `feed_quota` does take


@attrs.frozen(kw_only=True)
class Options:
    """The arguments of `LocalServer`, which documents them, and its limits."""

    port: int = attrs.field(default=0, validator=[validators.ge(0), validators.le(65535)])
    data: Path | None = None
    cdc_delay: float = attrs.field(default=0.05, validator=validators.ge(0))
    barrier_interval: float | None = attrs.field(default=None, validator=validators.optional(validators.ge(0.001)))
    partitions: int | None = attrs.field(validator=validators.optional(validators.ge(1)))
    require_declare: bool = False
    seed: int = 0
    users: Mapping[str, str] | None = attrs.field(default=None, repr=False)
    token_seconds: float = attrs.field(default=12 * 3600, validator=validators.gt(0))
    tls: Tls | None = None
    join_limit_bytes: int | None = attrs.field(validator=validators.optional(validators.ge(1)))
    check_rights: bool = False
    admins: Collection[str] = ()
    feed_quota: bool = False
    expire_rows: bool = False
    limits: Limits = attrs.field(factory=Limits, eq=False)

    def __attrs_post_init__(self) -> None:
        if self.check_rights and not self.users:
            raise ValueError("check_rights needs users: without a login, every caller owns the database")
        if isinstance(self.admins, str):
            raise TypeError(f"admins must be a collection of names, such as [{self.admins!r}]")
