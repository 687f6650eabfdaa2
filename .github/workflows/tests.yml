name: Tests

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  local-server:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: .ci/run

  # This job has not been run yet: see docs/development/real-ydb.md.
  ydb:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        version: ["24.4", latest]
    env:
      YDB_VERSION: ${{ matrix.version }}
      YDB_TEST_URL: grpc://localhost:2136/local
      REQUIRE_REDIS: "1"
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install -e '.[test]'
      # The tests start their own Redis, so the package's service is masked.
      - run: sudo systemctl mask redis-server && sudo apt-get update -qq && sudo apt-get install -qq redis-server
      - run: docker compose up --detach --wait
      # No -n: each test empties the one database.
      - run: pytest
      - if: failure()
        run: docker compose logs --tail 200
