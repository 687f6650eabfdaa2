"""The configuration: the Java tool's keys, from its XML, from TOML or from Python."""

from materializer.config.config import (
    Config,
    definition_files,
    definition_paths,
    feed_settings,
    tables_with_feed_settings,
)
from materializer.config.connection import AuthMode, ConnectionSettings
from materializer.config.feeds import FeedModeSetting, FeedSettings
from materializer.config.sections import ClusterSettings, JobSettings, MetricsSettings, Partitioning, java_safe_name
from materializer.config.views import ViewSettings

__all__ = [
    "AuthMode",
    "ClusterSettings",
    "Config",
    "ConnectionSettings",
    "FeedModeSetting",
    "FeedSettings",
    "JobSettings",
    "MetricsSettings",
    "Partitioning",
    "ViewSettings",
    "definition_files",
    "definition_paths",
    "feed_settings",
    "java_safe_name",
    "tables_with_feed_settings",
]
