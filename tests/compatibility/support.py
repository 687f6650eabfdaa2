"""A small shop, the Java tool's files and stored forms, and the command line without a process."""

import asyncio
import json
from xml.sax.saxutils import escape

from click.testing import CliRunner

from materializer.cli import check_commands, java_command

TABLES = (
    "CREATE TABLE orders (id Int32 NOT NULL, customer Int32, total Int32, PRIMARY KEY (id),"
    " INDEX by_customer GLOBAL ON (customer))",
    "CREATE TABLE customers (id Int32 NOT NULL, name Utf8, code Int32, note Utf8, PRIMARY KEY (id))",
    "UPSERT INTO orders (id, customer, total) VALUES (1, 1, 10), (2, 2, 20), (3, 3, 30)",
    "UPSERT INTO customers (id, name, code) VALUES (1, 'Ann'u, 10), (2, 'Bob'u, 20)",
)
QUERY = (
    "SELECT o.id AS id, o.total AS total, c.name AS name FROM orders AS o LEFT JOIN customers AS c ON c.id = o.customer"
)
VIEW_TABLE = "CREATE TABLE v (id Int32 NOT NULL, total Int32, name Utf8, PRIMARY KEY (id))"
JAVA_CONTROL_TABLES = (
    "CREATE TABLE `mv/scans_state` (job_name Text NOT NULL, table_name Text NOT NULL, updated_at Timestamp,"
    " key_position JsonDocument, PRIMARY KEY (job_name, table_name))",
    "CREATE TABLE `mv/dict_hist` (src Text NOT NULL, tv Timestamp NOT NULL, seqno Uint64 NOT NULL,"
    " key_text Text NOT NULL, key_val JsonDocument, diff_val JsonDocument, PRIMARY KEY (src, tv, seqno, key_text))",
)


def java_feed(table, consumer, mode="KEYS_ONLY"):
    return (
        f"ALTER TABLE {table} ADD CHANGEFEED feed WITH (FORMAT = 'JSON', MODE = '{mode}')",
        f"ALTER TOPIC `{table}/feed` ADD CONSUMER `{consumer}`",
    )


def document(value):
    return "NULL" if value is None else f"JsonDocument('{json.dumps(value)}')"


def int_key(number):
    return {"id": {"t": "h", "v": str(number)}}


def history_row(moment, number, key, columns):
    values = f"{number}ul, '{key}'u, {document(int_key(key))}, {document(columns and {'f': columns})}"
    return (
        "UPSERT INTO `mv/dict_hist` (src, tv, seqno, key_text, key_val, diff_val)"
        f" VALUES ('customers'u, Timestamp('{moment}'), {values})"
    )


def position_row(table, position, job="h"):
    return (
        "UPSERT INTO `mv/scans_state` (job_name, table_name, key_position)"
        f" VALUES ('{job}'u, '{table}'u, {document(position)})"
    )


async def positions(world):
    rows = await world.rows("mv/scans_state", "job_name, table_name, key_position")
    return {(job, table): as_json(key) for job, table, key in rows}


def as_json(value):
    return json.loads(value) if isinstance(value, str | bytes) else value


def properties(settings, encoding="UTF-8"):
    entries = "".join(f'<entry key="{key}">{escape(str(value))}</entry>\n' for key, value in settings.items())
    return f'<?xml version="1.0" encoding="{encoding}"?>\n<properties>\n{entries}</properties>\n'


def java_files(folder, world, text, settings=None):
    (folder / "mv.sql").write_text(text, encoding="utf-8")
    file = folder / "config.xml"
    file.write_text(properties({"ydb.url": world.url, "job.input.file": folder / "mv.sql", **(settings or {})}))
    return file


async def _invoke(monkeypatch, command, arguments):
    # Only the main thread may handle signals, and the test's logging must stay as it is.
    with monkeypatch.context() as patch:
        patch.setattr(asyncio.SelectorEventLoop, "add_signal_handler", lambda *_: None)
        result = await asyncio.to_thread(CliRunner().invoke, command, list(map(str, arguments)), catch_exceptions=False)
    return result.exit_code, result.stdout, result.stderr


async def java_mode(monkeypatch, file, mode):
    """The status, standard output and standard error."""
    return await _invoke(monkeypatch, java_command.java_form, [file, mode])


async def check_migration(monkeypatch, file):
    return await _invoke(monkeypatch, check_commands.check, ["--migration", "-c", file])
