"""Text from the database cannot drive the terminal, whichever command prints it."""

import json
import logging

from materializer import DatabaseError
from materializer.cli import execution

TEXT = "[red]\x1b[2J\x9b\u202e\rend"
SPELT = r"[red]\x1b[2J\x9b\u202e\rend"


def is_harmless(output):
    return output.replace("\n", "").isprintable()


async def test_keys_values_and_the_errors_that_quote_them(cli, world):
    literal = "'{}'u".format("".join(f"\\x{byte:02x}" for byte in TEXT.encode()))
    await world.sql(
        "CREATE TABLE notes (id Utf8 NOT NULL, body Utf8, PRIMARY KEY (id))",
        f"UPSERT INTO notes (id, body) VALUES ({literal}, {literal}), ('a'u, 'a'u)",
    )
    definitions = "CREATE MATERIALIZED VIEW v AS SELECT id, #[Ensure(n.body, n.id = 'a'u, n.id)]# AS b FROM notes n;"
    async with world.running(definitions):
        pass
    await world.sql(f"UPDATE v SET b = {literal}")
    for command in ("verify", "v"), ("parked",), ("status",):
        _, out, err = await cli(*command, "--url", world.url)
        assert is_harmless(out + err) and out.count(SPELT) >= 2, out + err
        _, out, _ = await cli(*command, "--json", "--url", world.url)
        assert is_harmless(out) and json.dumps(TEXT) in json.dumps(json.loads(out))


async def test_errors_and_the_log(capsys, monkeypatch):
    async def fail():
        raise DatabaseError(f"{TEXT}\nadvice")

    assert await execution.exit_status(fail) == 1
    assert capsys.readouterr().err == f"error: {SPELT}\nadvice\n"
    with monkeypatch.context() as patch:
        patch.setattr(logging.root, "handlers", [])
        patch.setattr(logging.Logger, "setLevel", lambda *_: None)
        patch.setenv("GRPC_VERBOSITY", "ERROR")
        execution.start_logging(logging.WARNING)
        logging.getLogger("materializer").error("%s", TEXT)
    assert capsys.readouterr().err.endswith(f" ERROR {SPELT}\n")
