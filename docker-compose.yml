# The proxy beside ClickHouse, published on loopback only.
services:
  clickhouse:
    image: clickhouse/clickhouse-server:${CLICKHOUSE_VERSION:-latest}
    environment:
      CLICKHOUSE_USER: app
      CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:-change-me}
    ports:
      - 127.0.0.1:8123:8123
    volumes:
      - clickhouse:/var/lib/clickhouse
    ulimits:
      nofile: 262144
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8123/ping"]
      interval: 5s
      timeout: 3s
      start_period: 60s
    restart: unless-stopped

  chproxy-wal:
    build: .
    environment:
      CHPROXY_WAL_CLICKHOUSE_URL: http://clickhouse:8123
      CHPROXY_WAL_CLICKHOUSE_NATIVE_ADDRESS: clickhouse:9000
      CHPROXY_WAL_SERVER_NATIVE_LISTEN: ":9001"
      CHPROXY_WAL_CLICKHOUSE_USER: app
      CHPROXY_WAL_CLICKHOUSE_PASSWORD: ${CLICKHOUSE_PASSWORD:-change-me}
    ports:
      - 127.0.0.1:8124:8124
      - 127.0.0.1:9001:9001
    volumes:
      - wal:/var/lib/chproxy-wal
    # The proxy need not wait for a healthy ClickHouse, but it must stop first to ship what it holds.
    depends_on:
      - clickhouse
    stop_grace_period: 30s
    read_only: true
    cap_drop: [ALL]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8124/readyz"]
      interval: 5s
      timeout: 3s
      start_period: 30s
    restart: unless-stopped

volumes:
  clickhouse:
  wal:
