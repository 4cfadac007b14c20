openapi: 3.1.0
info:
  title: chproxy-wal
  version: "1"
  description: >
    The /v1 routes of a durable insert proxy for ClickHouse. api.md explains them. Fields are added
    to replies, never renamed. The rows routes admit whoever may insert into the table. The control
    routes need the proxy's own ClickHouse account or its admin token.
servers:
  - url: http://127.0.0.1:8124
security:
  - {}
  - basic: []
  - bearer: []
  - {userHeader: [], keyHeader: []}
tags:
  - name: rows
  - name: control

paths:
  /v1/insert/{table}:
    post:
      operationId: insert
      tags: [rows]
      summary: Check rows and store them, all or none
      parameters:
        - $ref: "#/components/parameters/table"
        - $ref: "#/components/parameters/format"
        - $ref: "#/components/parameters/skip_unknown"
        - $ref: "#/components/parameters/date_order"
        - $ref: "#/components/parameters/decimal_mark"
        - $ref: "#/components/parameters/columns"
        - $ref: "#/components/parameters/binary"
        - $ref: "#/components/parameters/on_error"
        - $ref: "#/components/parameters/dry_run"
        - {name: Idempotency-Key, in: header, schema: {type: string}, description: A repeat of the key is acknowledged and not stored.}
        - {name: insert_deduplication_token, in: query, schema: {type: string}, description: The same as Idempotency-Key.}
        - {name: X-Chproxy-Wait, in: header, schema: {type: string}, example: 30s, description: Reply once ClickHouse has the rows. At most 1h.}
        - {name: chproxy_wait, in: query, schema: {type: string}, description: The same as X-Chproxy-Wait.}
        - $ref: "#/components/parameters/database"
        - $ref: "#/components/parameters/user"
        - $ref: "#/components/parameters/password"
        - $ref: "#/components/parameters/role"
      requestBody: {$ref: "#/components/requestBodies/Rows"}
      responses:
        "200":
          description: The ack.
          content: {application/json: {schema: {$ref: "#/components/schemas/Ack"}}}
        "400": {$ref: "#/components/responses/Failure", description: "A bad row, header or parameter."}
        "403": {$ref: "#/components/responses/Failure", description: "Wrong credentials, or no right to insert."}
        "404": {$ref: "#/components/responses/Failure", description: No such table.}
        "413": {$ref: "#/components/responses/Failure", description: Past a limit.}
        "415": {$ref: "#/components/responses/Failure", description: A Content-Type that is none of the formats.}
        "503": {$ref: "#/components/responses/Failure", description: "Try again: the log is full, or the schema has never been seen and ClickHouse is down."}
        "504": {$ref: "#/components/responses/Failure", description: The wait ran out. The rows are still queued.}
        default: {$ref: "#/components/responses/Failure"}

  /v1/stream/{table}:
    post:
      operationId: stream
      tags: [rows]
      summary: Store rows as they come, from a body that may never end
      parameters:
        - $ref: "#/components/parameters/table"
        - $ref: "#/components/parameters/format"
        - $ref: "#/components/parameters/skip_unknown"
        - $ref: "#/components/parameters/date_order"
        - $ref: "#/components/parameters/decimal_mark"
        - $ref: "#/components/parameters/columns"
        - $ref: "#/components/parameters/binary"
        - $ref: "#/components/parameters/on_error"
        - $ref: "#/components/parameters/dry_run"
        - name: stream
          in: query
          schema: {type: string, minLength: 1, maxLength: 1024}
          description: A name under which the table's queue counts these rows, so that the stream can be resumed.
        - name: from
          in: query
          schema: {type: integer, format: int64, minimum: 0}
          description: >
            How many of the stream's rows come before this body's first. Rows that are held already
            are passed over. Required once the stream has rows.
        - name: acked
          in: query
          schema: {type: integer, format: int64, minimum: 0}
          description: How many rows the sender has seen acknowledged. They count as held even if the proxy has forgotten the name.
        - $ref: "#/components/parameters/database"
        - $ref: "#/components/parameters/user"
        - $ref: "#/components/parameters/password"
        - $ref: "#/components/parameters/role"
      requestBody: {$ref: "#/components/requestBodies/Rows"}
      responses:
        "200":
          description: One JSON line for each advance, while the body is still being sent. The last line says how the stream ended.
          content: {application/x-ndjson: {schema: {$ref: "#/components/schemas/Progress"}}}
        "409":
          description: The parameter from is missing or leaves a gap, or another sender has moved the stream on.
          content: {application/json: {schema: {$ref: "#/components/schemas/Progress"}}}
        default:
          description: An error before the first line. If the body was begun, the reply also has rows, which are stored.
          content:
            application/json:
              schema: {anyOf: [{$ref: "#/components/schemas/Failure"}, {$ref: "#/components/schemas/Progress"}]}
    get:
      operationId: streamPosition
      tags: [rows]
      summary: How many rows of a named stream are held
      parameters:
        - $ref: "#/components/parameters/table"
        - {name: stream, in: query, required: true, schema: {type: string, minLength: 1, maxLength: 1024}}
        - $ref: "#/components/parameters/database"
        - $ref: "#/components/parameters/user"
        - $ref: "#/components/parameters/password"
        - $ref: "#/components/parameters/role"
      responses:
        "200":
          description: It has only rows, which is 0 for an unknown name.
          content: {application/json: {schema: {$ref: "#/components/schemas/Progress"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/status:
    get:
      operationId: status
      tags: [control]
      summary: The verdict, the disk, the endpoints and each table
      responses:
        "200":
          description: OK.
          content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/shipments:
    get:
      operationId: shipments
      tags: [control]
      summary: Recent INSERTs
      parameters:
        - $ref: "#/components/parameters/tableFilter"
        - {name: segment, in: query, schema: {type: string}, description: "An ack's X-Chproxy-Batch header, for that batch; or its segment alone."}
        - {name: search, in: query, schema: {type: string}, description: "A part of the table's name, in any case."}
        - {name: limit, in: query, schema: {type: integer, minimum: 0}}
        - {name: parts, in: query, schema: {type: boolean}, description: "Ask system.part_log what each created."}
      responses:
        "200":
          description: OK.
          content: {application/json: {schema: {$ref: "#/components/schemas/Shipments"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/flush:
    post:
      operationId: flush
      tags: [control]
      summary: Ship now, and wait until all earlier acks are confirmed or in quarantine
      parameters:
        - {name: timeout, in: query, schema: {type: string, default: 30s}}
        - {name: table, in: query, schema: {type: string}, description: "Only this table, as t or db.t."}
      responses:
        "200":
          description: Done.
          content: {application/json: {schema: {type: object}}}
        "504": {$ref: "#/components/responses/Failure", description: Rows are still queued.}
        default: {$ref: "#/components/responses/Failure"}

  /v1/tables/{table}/pause:
    post:
      operationId: pause
      tags: [control]
      summary: Hold a table's rows on disk, also across restarts
      parameters:
        - $ref: "#/components/parameters/table"
      responses:
        "200":
          description: Done.
          content: {application/json: {schema: {type: object}}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/tables/{table}/resume:
    post:
      operationId: resume
      tags: [control]
      summary: Ship to a paused table again
      parameters:
        - $ref: "#/components/parameters/table"
      responses:
        "200":
          description: Done.
          content: {application/json: {schema: {type: object}}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/tables/{table}/set-aside:
    post:
      operationId: setAside
      tags: [control]
      summary: Move a stuck table's oldest segment or whole queue to quarantine, or its whole queue into another table's
      parameters:
        - $ref: "#/components/parameters/table"
        - {name: all, in: query, schema: {type: boolean}, description: "Take every segment. The parameter into implies it."}
        - $ref: "#/components/parameters/into"
        - $ref: "#/components/parameters/rename"
      responses:
        "200":
          description: OK.
          content: {application/json: {schema: {$ref: "#/components/schemas/Moved"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/tables/{table}/resend:
    post:
      operationId: resend
      tags: [control]
      summary: Queue retained segments again
      parameters:
        - $ref: "#/components/parameters/table"
        - {name: since, in: query, schema: {type: string}, example: 15m, description: "Only those confirmed within this time."}
      responses:
        "200":
          description: OK.
          content: {application/json: {schema: {$ref: "#/components/schemas/Moved"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/quarantine:
    get:
      operationId: listQuarantine
      tags: [control]
      summary: The entries in quarantine
      parameters:
        - $ref: "#/components/parameters/tableFilter"
      responses:
        "200":
          description: OK.
          content: {application/json: {schema: {$ref: "#/components/schemas/Quarantine"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/quarantine/{id}:
    get:
      operationId: showEntry
      tags: [control]
      summary: An entry and its first rows
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        "200":
          description: OK.
          content: {application/json: {schema: {$ref: "#/components/schemas/EntryDetail"}}}
        "404": {$ref: "#/components/responses/Failure", description: No such entry.}
        default: {$ref: "#/components/responses/Failure"}
    delete:
      operationId: dropEntry
      tags: [control]
      summary: Delete an entry for good
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        "200":
          description: OK.
          content: {application/json: {schema: {$ref: "#/components/schemas/Moved"}}}
        default: {$ref: "#/components/responses/Failure"}

  /v1/quarantine/{id}/export:
    get:
      operationId: exportEntry
      tags: [control]
      summary: An entry's rows
      parameters:
        - $ref: "#/components/parameters/id"
      responses:
        "200":
          description: JSON lines, or the bytes as they came for a verbatim batch, bad rows or damage.
          content: {application/octet-stream: {}}
        "404": {$ref: "#/components/responses/Failure", description: No such entry.}
        default: {$ref: "#/components/responses/Failure"}

  /v1/quarantine/{id}/replay:
    post:
      operationId: replayEntry
      tags: [control]
      summary: Queue an entry again, once however often it is asked
      parameters:
        - $ref: "#/components/parameters/id"
        - $ref: "#/components/parameters/into"
        - $ref: "#/components/parameters/rename"
      responses:
        "200":
          description: OK.
          content: {application/json: {schema: {$ref: "#/components/schemas/Moved"}}}
        "409": {$ref: "#/components/responses/Failure", description: Damaged bytes cannot be replayed.}
        default: {$ref: "#/components/responses/Failure"}

components:
  securitySchemes:
    basic: {type: http, scheme: basic, description: "A ClickHouse user. A producer's token also passes as the password."}
    bearer: {type: http, scheme: bearer, description: "A producer's token for rows, the admin token for control."}
    userHeader: {type: apiKey, in: header, name: X-ClickHouse-User}
    keyHeader: {type: apiKey, in: header, name: X-ClickHouse-Key}

  parameters:
    table: {name: table, in: path, required: true, schema: {type: string}, description: "t or db.t, with backquotes around a name that has a dot."}
    id: {name: id, in: path, required: true, schema: {type: string}}
    into: {name: into, in: query, schema: {type: string}, description: "The table that the rows go to in place of their own. It must exist."}
    rename: {name: rename, in: query, schema: {type: array, items: {type: string}}, description: "old:new gives a stored column a new name, and old: leaves it out."}
    tableFilter: {name: table, in: query, schema: {type: string}, description: Only this table.}
    format: {name: format, in: query, schema: {type: string}, example: csv, description: "json, csv or tsv. It overrides the Content-Type."}
    skip_unknown: {name: skip_unknown, in: query, schema: {type: boolean}, description: Leave out fields that are no column.}
    date_order: {name: date_order, in: query, schema: {type: string, enum: [dmy, mdy]}, description: Settles 03/04/2024.}
    decimal_mark: {name: decimal_mark, in: query, schema: {type: string, enum: [point, comma]}, description: "Settles 1,234 in CSV and TSV."}
    columns: {name: columns, in: query, schema: {type: string}, description: "The fields of CSV or TSV that has no header, such as id,name."}
    binary: {name: binary, in: query, schema: {type: boolean}, description: 'In JSON, take "\x00ff" for bytes and a number for an IPv4 or a Date''s days. send uses it for Parquet.'}
    on_error: {name: on_error, in: query, schema: {type: string, enum: [refuse, quarantine], default: refuse}}
    dry_run: {name: dry_run, in: query, schema: {type: boolean}, description: "Check, and store nothing."}
    database: {name: database, in: query, schema: {type: string}, description: For a table that names none.}
    user: {name: user, in: query, schema: {type: string}}
    password: {name: password, in: query, schema: {type: string, format: password}}
    role: {name: role, in: query, schema: {type: array, items: {type: string}}, description: ClickHouse roles to be limited to.}

  requestBodies:
    Rows:
      description: UTF-8 text. Content-Encoding may be gzip, deflate, zstd, lz4, br or xz.
      content:
        application/json: {schema: {oneOf: [{type: object}, {type: array, items: {type: object}}]}}
        application/x-ndjson: {schema: {type: string}}
        text/csv: {schema: {type: string}}
        text/tab-separated-values: {schema: {type: string}}

  responses:
    Failure:
      description: A refusal.
      content: {application/json: {schema: {$ref: "#/components/schemas/Failure"}}}

  schemas:
    Status:
      description: The proxy at one moment.
      type: object
      allOf: [{$ref: "#/components/schemas/Delivery"}]
      required: [version, time, started, verdict, summary, troubles, disk, endpoints, protocols, tables]
      properties:
        version: {type: string}
        time: {type: string, format: date-time}
        started: {type: string, format: date-time}
        verdict: {type: string, enum: [healthy, waiting, attention], description: "That of the worst trouble."}
        summary: {type: string, description: "What delivery is doing, or else every trouble."}
        troubles: {type: array, items: {$ref: "#/components/schemas/Trouble"}, description: "Worst first."}
        disk: {$ref: "#/components/schemas/Disk"}
        endpoints: {type: array, items: {$ref: "#/components/schemas/Endpoint"}}
        protocols: {type: array, items: {$ref: "#/components/schemas/Protocol"}}
        tables: {type: array, items: {$ref: "#/components/schemas/Table"}, description: "Worst first."}
    Delivery:
      description: How rows are leaving.
      type: object
      required: [activity, catch_up_seconds]
      properties:
        activity: {type: string, enum: [idle, flowing, catching-up, held]}
        catch_up_seconds: {type: number, description: "How long the backlog will last at the rate at which it has shrunk, or 0 if that is not known."}
    Trouble:
      description: One thing that keeps rows from being accepted or delivered.
      type: object
      required: [verdict, tables, problem, steps]
      properties:
        verdict: {type: string, enum: [healthy, waiting, attention], description: "Healthy if it does no harm yet."}
        tables: {type: array, items: {type: string}, description: "Empty if it is about the whole proxy."}
        problem: {type: string}
        steps: {type: array, items: {$ref: "#/components/schemas/Step"}}
    Step:
      description: Something that an operator can do about a trouble.
      type: object
      required: [text, command]
      properties:
        text: {type: string}
        command: {type: string, description: "Runs as it is, on the proxy's host."}
        args: {type: array, items: {type: string}, description: "Those of a command that calls the proxy, without the flags that find it."}
    Protocol:
      description: The requests that came by one protocol since the process started.
      type: object
      required: [protocol, queued, forwarded, replayed, refused, endpoints]
      properties:
        protocol: {type: string, enum: [http, native]}
        queued: {type: integer, format: int64, description: "Acknowledged inserts."}
        forwarded: {type: integer, format: int64, description: "Other queries that ClickHouse answered."}
        replayed: {type: integer, format: int64, description: "Other queries that the proxy answered in its place."}
        refused: {type: integer, format: int64}
        endpoints: {type: array, items: {$ref: "#/components/schemas/Endpoint"}, description: "ClickHouse's native addresses, as last tried."}
    Disk:
      description: The data directory.
      type: object
      required: [used_bytes, max_bytes, retained_bytes, free_bytes, error]
      properties:
        used_bytes: {type: integer, format: int64}
        max_bytes: {type: integer, format: int64}
        retained_bytes: {type: integer, format: int64}
        free_bytes: {type: integer, format: int64, description: "What the filesystem has left, whatever the quota."}
        error: {type: string, description: "Why nothing can be stored now."}
    Endpoint:
      description: One ClickHouse server.
      type: object
      required: [url, up, since, error, account_error]
      properties:
        url: {type: string}
        up: {type: boolean}
        since: {type: string, format: date-time}
        error: {type: string}
        account_error: {type: string, description: "Set while the server refuses the proxy's own account."}
    Table:
      description: One queue. Totals count from the start of the process. Accepted and delivered bytes are uncompressed, all others are bytes on disk.
      type: object
      allOf: [{$ref: "#/components/schemas/Delivery"}]
      required: [table, verdict, advice, troubles, paused, full, pending_rows, pending_bytes, pending_segments,
        oldest_pending_seconds, quarantined_rows, quarantined_bytes, damaged_bytes, accepted_rows, accepted_bytes,
        delivered_rows, delivered_bytes, set_aside_rows, set_aside_bytes, possible_duplicates, guarantee, risks,
        last_error, errors, pending_uncounted, quarantined_uncounted, delivered_uncounted, accepted_requests, verbatim, unmerged]
      properties:
        table: {type: string}
        verdict: {type: string, enum: [healthy, waiting, attention]}
        advice: {type: string, description: "The troubles as one text."}
        troubles: {type: array, items: {$ref: "#/components/schemas/Trouble"}}
        paused: {type: boolean}
        full: {type: boolean, description: "The table's own quota refuses inserts."}
        pending_rows: {type: integer, format: int64}
        pending_uncounted: {type: integer, format: int64, description: "Requests that stand for one row each in pending_rows, since nobody has counted their rows."}
        quarantined_uncounted: {type: integer, format: int64, description: "The same for quarantined_rows."}
        delivered_uncounted: {type: integer, format: int64, description: "The same for delivered_rows."}
        accepted_requests: {type: integer, format: int64}
        verbatim: {type: array, items: {$ref: "#/components/schemas/Verbatim"}}
        unmerged: {type: string, description: "Set if each verbatim request needs an INSERT of its own, with what would mend that."}
        pending_bytes: {type: integer, format: int64}
        pending_segments: {type: integer}
        oldest_pending_seconds: {type: number}
        quarantined_rows: {type: integer, format: int64}
        quarantined_bytes: {type: integer, format: int64}
        damaged_bytes: {type: integer, format: int64}
        accepted_rows: {type: integer, format: int64}
        accepted_bytes: {type: integer, format: int64}
        delivered_rows: {type: integer, format: int64}
        delivered_bytes: {type: integer, format: int64}
        set_aside_rows: {type: integer, format: int64, description: "All that went to quarantine, replayed or dropped since or not."}
        set_aside_bytes: {type: integer, format: int64}
        possible_duplicates: {type: integer, format: int64}
        guarantee: {type: string, enum: [exactly-once, at-least-once, unknown]}
        risks: {type: array, items: {$ref: "#/components/schemas/Risk"}}
        last_error: {type: string, description: "Why shipping waits. Empty while it works."}
        errors: {type: array, items: {$ref: "#/components/schemas/ErrorGroup"}}
    Verbatim:
      description: The requests that were left for ClickHouse to parse, for one reason.
      type: object
      required: [reason, requests, last]
      properties:
        reason: {type: string}
        requests: {type: integer, format: int64}
        last: {type: string, description: "More about the latest."}
    Risk:
      description: A property of a table that weakens the guarantee.
      type: object
      required: [problem, fix]
      properties:
        problem: {type: string}
        fix: {type: string}
    ErrorGroup:
      description: Failed attempts with one exception code. 0 stands for none.
      type: object
      required: [code, name, count, last_time, last_message]
      properties:
        code: {type: integer}
        name: {type: string}
        count: {type: integer, format: int64}
        last_time: {type: string, format: date-time}
        last_message: {type: string}
    Shipments:
      description: Newest first.
      type: object
      required: [shipments, since, queued_for]
      properties:
        shipments: {type: array, items: {$ref: "#/components/schemas/Shipment"}}
        since: {type: string, format: date-time, description: "How far back the history reaches: the start, or the latest 4,096 shipments."}
        queued_for: {type: string, description: "The table whose queue still holds the batch or segment that was asked for."}
    Shipment:
      description: One INSERT that has ended, or rows that an operator set aside, which have no query_id.
      type: object
      required: [table, segment, first_batch, batches, time, gap_seconds, seconds, rows, uncounted, bytes, attempts, sealed_by,
        query_id, endpoint, outcome]
      properties:
        table: {type: string}
        segment: {type: string}
        first_batch: {type: integer}
        batches: {type: integer}
        time: {type: string, format: date-time}
        gap_seconds: {type: number}
        seconds: {type: number}
        rows: {type: integer, format: int64}
        bytes: {type: integer, format: int64}
        uncounted: {type: integer, format: int64}
        attempts: {type: integer}
        sealed_by: {type: string}
        query_id: {type: string}
        endpoint: {type: string}
        outcome: {type: string, enum: [confirmed, quarantined, refused]}
        parts: {type: array, items: {$ref: "#/components/schemas/Partition"}, description: "Only with parts=1."}
        parts_error: {type: string}
    Partition:
      description: The parts that a shipment created in one partition.
      type: object
      required: [table, partition, parts, rows, bytes]
      properties:
        table: {type: string}
        partition: {type: string}
        parts: {type: array, items: {type: string}}
        rows: {type: integer, format: int64}
        bytes: {type: integer, format: int64}
    Quarantine:
      description: Oldest first.
      type: object
      required: [entries]
      properties:
        entries: {type: array, items: {$ref: "#/components/schemas/Entry"}}
    Entry:
      description: One item in quarantine.
      type: object
      required: [id, table, kind, time, rows, uncounted, bytes, code, reason, may_have_landed]
      properties:
        id: {type: string}
        table: {type: string}
        kind: {type: string, enum: [rejected, invalid, damaged, torn]}
        time: {type: string, format: date-time}
        rows: {type: integer, format: int64}
        uncounted: {type: integer, format: int64, description: "How many of the rows stand for a request with any number of them."}
        bytes: {type: integer, format: int64}
        code: {type: integer}
        reason: {type: string}
        may_have_landed: {type: boolean, description: "The table may hold these rows already."}
    EntryDetail:
      description: An entry with its first rows.
      type: object
      allOf: [{$ref: "#/components/schemas/Entry"}]
      required: [sample]
      properties:
        sample: {type: array, items: {type: string}, description: "Up to 20 rows and 16 KiB. A row that is cut ends in a mark."}
    Moved:
      description: What the call changed.
      type: object
      required: [entries, rows]
      properties:
        entries: {type: integer}
        uncounted: {type: integer, format: int64}
        rows: {type: integer, format: int64}
    Ack:
      description: The rows are fsynced, unless dry_run is set.
      type: object
      required: [rows, duplicate, quarantined, segment, batch, guarantee, delivered]
      properties:
        rows: {type: integer, format: int64, description: "The request's good rows."}
        duplicate: {type: boolean, description: "An earlier request had the key, so nothing was stored now."}
        quarantined: {type: integer, format: int64, description: "The request's bad rows."}
        segment: {type: string, description: "Empty if nothing was queued. /v1/shipments finds its INSERT."}
        batch: {type: integer, description: "The number within the segment."}
        guarantee: {type: string, enum: [exactly-once, at-least-once, unknown]}
        delivered: {type: boolean, description: "The caller waited, and ClickHouse has confirmed the rows."}
        dry_run: {type: boolean}
        bad_rows: {type: array, items: {$ref: "#/components/schemas/BadRow"}, description: "The first ten bad rows."}
    Failure:
      description: Every reply that is not a 200.
      type: object
      required: [error]
      properties:
        error: {type: string}
        bad_rows: {type: array, items: {$ref: "#/components/schemas/BadRow"}, description: "The first ten bad rows."}
    BadRow:
      description: A refused row.
      type: object
      required: [line, column, value, cause]
      properties:
        line: {type: integer, format: int64, description: "Counted from 1 in the decoded body."}
        column: {type: string, description: "Empty if no one column is at fault."}
        value: {type: string, description: "Its first 100 bytes."}
        cause: {type: string}
    Progress:
      description: One line of a stream's reply. The last has done or error.
      type: object
      required: [rows]
      properties:
        rows: {type: integer, format: int64, description: "The stream's first so many rows are fsynced, in a queue or in quarantine. A named stream counts across connections."}
        bytes: {type: integer, format: int64, description: "Where those rows end in this request's decoded body. Only for a named stream, once this request has stored rows."}
        in_array: {type: boolean, description: "That place is between the brackets of a JSON array."}
        quarantined: {type: integer, format: int64, description: "Rows that this request has set aside."}
        bad_rows: {type: array, items: {$ref: "#/components/schemas/BadRow"}, description: "The first that were set aside since the line before, or those that ended the stream."}
        waiting: {type: string, description: "Why the sender is being slowed."}
        dry_run: {type: boolean, description: "The rows were only checked."}
        done: {type: boolean, description: "The body ended, and rows covers all of it."}
        error: {type: string}
        status: {type: integer, description: "The HTTP status that goes with error."}
