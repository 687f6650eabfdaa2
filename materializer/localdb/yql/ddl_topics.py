"""The DDL of changefeeds and their topics."""

import attrs

from materializer.localdb.protos import table_pb, topic_pb
from materializer.localdb.status import invalid, unsupported
from materializer.localdb.topics.topic import Consumer
from materializer.localdb.values import types
from materializer.localdb.yql import syntax as s
from materializer.localdb.yql.context import Context
from materializer.localdb.yql.ddl_settings import choice, positive, seconds, text
from materializer.localdb.yql.expressions import compile_expression, constant_value

_MODES = ("KEYS_ONLY", "UPDATES", "NEW_IMAGE", "OLD_IMAGE", "NEW_AND_OLD_IMAGES")
_FORMATS = ("JSON", "DYNAMODB_STREAMS_JSON", "DEBEZIUM_JSON")


def changefeed(clause: s.Clause, context: Context) -> table_pb.Changefeed:
    feed = table_pb.Changefeed(name=clause.name)
    partitioning = feed.topic_partitioning_settings
    for setting in clause.settings:
        match setting.name:
            case "MODE":
                feed.mode = getattr(table_pb.ChangefeedMode, f"MODE_{choice(setting, context, _MODES)}")
            case "FORMAT":
                feed.format = getattr(table_pb.ChangefeedFormat, f"FORMAT_{choice(setting, context, _FORMATS)}")
            case "VIRTUAL_TIMESTAMPS" | "INITIAL_SCAN":
                setattr(feed, setting.name.lower(), constant_value(setting.value, context, types.BOOL))
            case "RESOLVED_TIMESTAMPS" | "BARRIERS_INTERVAL":
                feed.resolved_timestamps_interval.seconds = seconds(setting, context)
            case "RETENTION_PERIOD":
                feed.retention_period.seconds = seconds(setting, context)
            case "TOPIC_MIN_ACTIVE_PARTITIONS" | "TOPIC_MAX_ACTIVE_PARTITIONS":
                setattr(partitioning, setting.name.lower().removeprefix("topic_"), positive(setting, context))
            case "TOPIC_AUTO_PARTITIONING":
                if choice(setting, context, ("ENABLED", "DISABLED")) == "ENABLED":
                    partitioning.auto_partitioning_settings.strategy = topic_pb.AUTO_PARTITIONING_STRATEGY_SCALE_UP
            case "AWS_REGION" | "SCHEMA_CHANGES" | "USER_SIDS" | "TRACE_IDS":
                raise unsupported(f"the changefeed setting {setting.name}")
            case _:
                raise invalid(f"Unknown changefeed setting: {setting.name}")
    if not feed.mode or not feed.format:
        raise invalid(f"{'FORMAT' if feed.mode else 'MODE'} is required for a changefeed")
    return feed


def alter_topic(statement: s.SchemeChange, path: str, context: Context) -> None:
    catalog = context.compilation.catalog
    if statement.lenient and catalog.namespace.find(path) is None:
        return
    topic = catalog.broker.get(path)
    added = []
    dropped = []
    replaced = []
    retention = None
    for clause in statement.entries:
        match clause:
            case s.Clause("ADD CONSUMER", name):
                added.append(_configured(Consumer(name), clause, context))
            case s.Clause("DROP CONSUMER", name):
                dropped.append(name)
            case s.Clause("ALTER CONSUMER", name):
                replaced.append(_configured(attrs.evolve(topic.consumers.get(name, Consumer(name))), clause, context))
            case s.Clause("SET", settings=(s.Setting("RETENTION_PERIOD") as setting,)):
                retention = seconds(setting, context)
            case _:
                raise unsupported("changing a topic's settings other than SET (retention_period = ...)")
    topic.alter(add=added, drop=dropped, replace=replaced, retention=retention)


def _configured(consumer: Consumer, clause: s.Clause, context: Context) -> Consumer:
    for setting in clause.settings:
        match setting.name:
            case "IMPORTANT":
                consumer.important = constant_value(setting.value, context, types.BOOL)
            case "AVAILABILITY_PERIOD":
                consumer.availability_period = seconds(setting, context) or None
            case "READ_FROM" if compile_expression(setting.value, context).type.kind in types.INTEGERS:
                consumer.read_from = constant_value(setting.value, context, types.UINT64)
            case "READ_FROM":
                consumer.read_from = constant_value(setting.value, context, types.TIMESTAMP) // types.SECOND
            case "SUPPORTED_CODECS":
                names = [f"CODEC_{name.strip().upper()}" for name in text(setting, context).split(",")]
                if not set(names) <= set(topic_pb.Codec.keys()):
                    raise invalid(f"Unknown codec in {text(setting, context)}")
                consumer.codecs = [topic_pb.Codec.Value(name) for name in names]
            case _:
                raise invalid(f"{setting.name}: unknown option for consumer")
    return consumer
