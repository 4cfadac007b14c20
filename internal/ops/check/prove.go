package check

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"strings"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/insert"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

const (
	proofSubject = "proof"
	scratchTable = "chproxy_wal_proof_"
	dropTries    = 16
)

// prove tries exactly-once delivery in a scratch table, with the shipper's own INSERTs.
func (c *checker) prove(ctx context.Context, known *catalog.Catalog, endpoint *clickhouse.Endpoint) {
	name := segment.Table{Database: known.Database(), Name: scratchTable + strings.ToLower(rand.Text()[:8])}
	quoted := clickhouse.QuoteTable(name.Database, name.Name)
	// Also after a failed CREATE, whose reply may only have been lost, and after Ctrl-C.
	created := false
	defer func() {
		var err error
		for range dropTries {
			// Behind a balancer, the statement may reach a node that never had the table.
			if err = ask(context.WithoutCancel(ctx), endpoint, "DROP TABLE "+quoted+" SYNC"); clickhouse.Code(err) != proto.ErrUnknownTable {
				break
			}
		}
		if err != nil && created {
			c.add(Warn, proofSubject, "DROP TABLE "+quoted, "the scratch table is left behind: %v", err)
		}
	}()
	err := ask(ctx, endpoint, "CREATE TABLE "+quoted+" (id UInt64) ENGINE = MergeTree ORDER BY id SETTINGS non_replicated_deduplication_window = 100")
	var table *catalog.Table
	if created = err == nil; created {
		table, err = known.Since(ctx, endpoint, name, time.Time{})
	}

	paths := []struct {
		name  string
		avoid insert.Feature
	}{{"rows", 0}, {"rows through input()", insert.TypedFormat}}
	for i := 0; i < len(paths) && err == nil; i++ {
		var afterRepeat, afterOther int
		afterRepeat, afterOther, err = tryTokens(ctx, endpoint, table, uint64(i), insert.Options{Avoid: paths[i].avoid})
		const fix = "see the table's warnings; a balancer must lead to one server, or to replicas of one table"
		switch {
		case err != nil:
		case afterRepeat != 1:
			c.add(Fail, proofSubject, fix, "%s: a row that was sent twice under one token is stored %d times", paths[i].name, afterRepeat)
		case afterOther != 2:
			c.add(Fail, proofSubject, fix, "%s: equal rows under two tokens are stored %d times, not twice", paths[i].name, afterOther)
		default:
			c.add(OK, proofSubject, "", "%s: a repeat under a token is stored once, and equal rows under two tokens twice", paths[i].name)
		}
	}
	switch {
	case clickhouse.Code(err) == proto.ErrAccessDenied:
		c.add(Fail, proofSubject, c.grant("CREATE TABLE, DROP TABLE, INSERT, SELECT", clickhouse.QuoteName(name.Database)+".*"), "not tried: %v", err)
	case err != nil:
		c.add(Fail, proofSubject, "mend what the error names", "not tried to its end: %v", err)
	}
}

// tryTokens sends one row twice under one token, and then under another. It counts the row after each.
func tryTokens(ctx context.Context, endpoint *clickhouse.Endpoint, table *catalog.Table, id uint64, options insert.Options) (afterRepeat, afterOther int, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	sendNew := func(times int) (int, error) {
		piece, err := oneRow(table, id)
		if err != nil {
			return 0, err
		}
		request, err := insert.Build(piece, table, options)
		for ; times > 0 && err == nil; times-- {
			_, err = endpoint.Server().Insert(ctx, request.Insert(request.Digest, "", "chproxy-wal check"))
		}
		if err != nil {
			return 0, err
		}
		count, err := clickhouse.SelectOne[struct{ N int }](ctx, endpoint,
			fmt.Sprintf("SELECT count() AS N FROM %s WHERE id = %d", clickhouse.QuoteTable(table.Name.Database, table.Name.Name), id))
		return count.N, err
	}
	if afterRepeat, err = sendNew(2); err == nil {
		afterOther, err = sendNew(1)
	}
	return afterRepeat, afterOther, err
}

// oneRow returns a new segment in memory.
func oneRow(table *catalog.Table, id uint64) (segment.Piece, error) {
	batch := segment.NewBatch()
	defer batch.Release()
	batch.Rows = 1
	_, _ = batch.Write(binary.LittleEndian.AppendUint64([]byte{0}, id)) // never fails

	var encoder segment.Encoder
	var log []byte
	add := func(record []byte) { log = append(binary.AppendUvarint(log, uint64(len(record))), record...) }
	segmentID := segment.NewID()
	add(encoder.Header(segmentID, segment.Header{Table: table.Name, Layout: segment.NewLayout(table.Columns, nil)}))
	add(encoder.Batches(segmentID, 0, time.Now(), []*segment.Batch{batch}))
	index, err := segment.Scan(bytes.NewReader(log), int64(len(log)), segmentID)
	return segment.Piece{Index: index, To: 1}, err
}
