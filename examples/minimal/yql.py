"""Runs YQL on the example's database, in place of the YDB CLI: python yql.py FILE.sql|STATEMENT..."""

import sys
from pathlib import Path
from urllib.parse import urlsplit

import ydb

from materializer import Config


def main(arguments: list[str]) -> None:
    url = urlsplit(Config.load(Path(__file__).with_name("materializer.toml")).url or "")
    credentials = ydb.AnonymousCredentials()
    with ydb.Driver(endpoint=f"{url.scheme}://{url.netloc}", database=url.path, credentials=credentials) as driver:
        driver.wait(timeout=5, fail_fast=True)
        with ydb.QuerySessionPool(driver) as pool:
            for argument in arguments:
                text = Path(argument).read_text() if argument.endswith(".sql") else argument
                for result in pool.execute_with_retries(text):
                    for row in result.rows:
                        print(dict(row))


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (ydb.Error, OSError) as error:
        sys.exit(f"error: {str(error) or 'the database does not answer. Is `materializer dev-server` running?'}")
