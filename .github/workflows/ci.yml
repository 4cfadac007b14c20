name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
          check-latest: true
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/libchdb
            ~/.cache/chproxy-wal-ci
          key: tools-${{ runner.os }}-${{ hashFiles('.ci/run', 'internal/testing/devserver/engine.go') }}
      - run: .ci/run

  clickhouse:
    name: ClickHouse ${{ matrix.version }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        version: ["24.8", latest] # the oldest supported and the newest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
          check-latest: true
      # Tests kill and restart their own servers, so they need the image's binary, not a service.
      - name: Take the server out of its image
        env:
          IMAGE: clickhouse/clickhouse-server:${{ matrix.version }}
        run: |
          docker cp -L "$(docker create "$IMAGE"):/usr/bin/clickhouse" "$RUNNER_TEMP/clickhouse"
          "$RUNNER_TEMP/clickhouse" local --version
          echo "CLICKHOUSE_BINARY=$RUNNER_TEMP/clickhouse" >> "$GITHUB_ENV"
      - run: make test
