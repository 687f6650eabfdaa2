"""The configuration: the Java tool's keys, from its XML, from TOML or from Python."""

from materializer.config.config import Config, feed_settings, tables_with_feed_settings
from materializer.config.connection import AuthMode, ConnectionSettings
from materializer.config.feeds import FeedSettings, WantedMode
from materializer.config.sections import ClusterSettings, JobSettings, MetricsSettings, Partitioning, sanitise
from materializer.config.views import ViewSettings

__all__ = [
    "AuthMode",
    "ClusterSettings",
    "Config",
    "ConnectionSettings",
    "FeedSettings",
    "JobSettings",
    "MetricsSettings",
    "Partitioning",
    "ViewSettings",
    "WantedMode",
    "feed_settings",
    "sanitise",
    "tables_with_feed_settings",
]
