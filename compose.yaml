# A real YDB for the tests: see docs/development/real-ydb.md. This file has not been run yet.
services:
  ydb:
    image: ydbplatform/local-ydb:${YDB_VERSION:-latest}
    platform: linux/amd64
    # Discovery hands this name and port to the client, so both must hold outside the container too.
    hostname: localhost
    ports:
      - "127.0.0.1:2136:2136"
      - "127.0.0.1:8765:8765"
    environment:
      GRPC_PORT: "2136"
      GRPC_TLS_PORT: "2135"
      MON_PORT: "8765"
      YDB_USE_IN_MEMORY_PDISKS: "1"
    healthcheck:
      # The port may open before tables can be created.
      test:
        - CMD-SHELL
        - >-
          /ydb -e grpc://localhost:2136 -d /local table query execute -t scheme
          -q 'CREATE TABLE `/local/.sys_health/ready` (id Int32, PRIMARY KEY (id))'
      interval: 5s
      timeout: 20s
      retries: 36
