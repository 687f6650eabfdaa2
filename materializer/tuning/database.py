"""The tuning of a connection to YDB."""

import time
from collections.abc import Callable

import attrs


@attrs.frozen(kw_only=True)
class DatabaseTuning:
    """The time limits and sizes of one connection, and where its tokens come from."""

    sifted_rows: int = 4000
    """The most rows of a table that `verify` has the server look through in one query. With 0 it fetches all rows."""
    result_bytes: int = 8 << 20
    """The most that a bounded query may give. A single row may be larger."""

    connect_seconds: float = 4
    keepalive_silence_seconds: float = 10
    """A connection that has been silent for this long is pinged."""
    keepalive_answer_seconds: float = 6
    """A connection that does not answer a ping within this time is dropped."""
    node_refresh_seconds: float = 60
    """How often the nodes are listed again while no connection is lost."""
    shortest_node_refresh_seconds: float = 0.5
    host_channel_seconds: float = 2
    """How long to wait for the host application's driver to give a channel."""

    feed_probe_seconds: float = 5
    """How often a read session asks after its quiet partitions, to find out that its stream is dead."""
    feed_flush_seconds: float = 0.7
    """How long a read session that closes waits for the answers to its last commits."""
    partition_stop_seconds: float = 2
    """How long the batches of a partition that the server asks back may take to be committed."""

    login_grace_seconds: float = 1
    """How long a login whose caller is cancelled still waits for the answer."""
    longest_token_use_seconds: float = 3600
    token_retry_seconds: float = 10
    """The pause between attempts to renew a token that is still good."""
    token_clock: Callable[[], float] = time.monotonic
    metadata_url: str = "http://169.254.169.254/computeMetadata/v1/instance/service-accounts/default/token"
    iam_url: str = "https://iam.api.cloud.yandex.net/iam/v1/tokens"
    most_clock_skew: float = 300
    """The seconds by which the nodes' clocks may differ. A view's clock that is further ahead is reported."""
