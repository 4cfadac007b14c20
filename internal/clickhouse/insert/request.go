// Package insert turns a piece of a segment into the INSERT that delivers it: its statement, its
// settings, its body and its token. It follows what has changed in the table since the rows were
// accepted, what the account's profile allows, and where a Distributed table sends the rows.
//
// It asks no server and keeps no state. Given the same piece and the same table, Build makes the
// same request every time, which is what lets a retry keep its token.
package insert

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// Feature is a set of things that a server may refuse, and that we can do without.
type Feature uint8

// The features.
const (
	// TypedFormat starts the data with its names and types.
	TypedFormat Feature = 1 << iota
	// InputFunction is input(), which some servers allow only with a grant.
	InputFunction
	// PlainStrings reads LowCardinality values as Strings, through input(). It only saves time.
	PlainStrings
)

// DeniesInput reports whether an error says that the account may not use input().
func DeniesInput(err error) bool {
	return clickhouse.Code(err) == proto.ErrAccessDenied && strings.Contains(err.Error(), "TEMPORARY TABLE")
}

// Options are what a request depends on, apart from its piece and its table.
type Options struct {
	// Settings are the operator's for the table.
	Settings map[string]string
	Limits   format.Limits
	// Avoid are the features that the server has refused.
	Avoid Feature
	// MaxCost cuts the piece shorter than MaxCost does by itself, if it is not 0.
	MaxCost int64
	// Gradual lets the server store a lone batch bit by bit, as it would a direct insert. That
	// takes less memory, but a failure can then leave a part of it stored.
	Gradual bool

	// Alone sends a verbatim batch under its caller's own statement, also if it could be merged.
	Alone bool

	// Earlier is the digest of an INSERT of exactly this piece that may have landed, or "".
	Earlier string
	// EarlierDone means that it was confirmed, and was for one shard. The next shard is due.
	EarlierDone bool

	// Rename maps stored columns to the table's, or to "" to leave one out.
	Rename map[string]string
	// Round is how many earlier tokens the server has used up on a part of these batches.
	Round int
	// JustArrived means that the piece's caller sent it a moment ago and still waits.
	JustArrived bool
}

// Obstacle is why a request cannot be sent.
type Obstacle uint8

// The obstacles.
const (
	NoObstacle Obstacle = iota
	// Blocked means that a shard is missing or the account may not do what is needed. The rows are good.
	Blocked
	// ColumnMissing means that the server lacks a column that it may yet get, as a lagging replica does.
	ColumnMissing
	// Unsendable means that the piece can no longer be stored as its callers meant it.
	Unsendable
)

// Request is a piece made ready to be one INSERT.
type Request struct {
	// Piece is the front of the piece that was asked for, and usually all of it.
	Piece  segment.Piece
	Totals segment.Totals
	// Cost is about the memory that the server needs for it.
	Cost int64
	// Rows is what a confirmation must account for; 0 where only the server can count.
	Rows int64
	// Verbatim means that the server parses a caller's own data.
	Verbatim bool
	// Merged means that it does so in format(), where batches can share an INSERT.
	Merged bool
	Uses   Feature
	// Altered means that the table has changed since the rows were accepted.
	Altered bool
	// Dropped are the columns whose values are left out.
	Dropped []string

	// Digest ends the token. Other rows, or the same rows for other shards or in other blocks, have another.
	Digest string
	// Deduplicated means that the INSERT has a token, and that a table with a window honours it.
	Deduplicated bool
	// Async means that the server stores the rows under another query, whose parts its logs do not link to ours.
	Async bool
	// Atomic means that a table stores all of its share or nothing, unless the server itself fails.
	Atomic bool
	// CanBeGradual means that Options.Gradual would make it cheaper for the server.
	CanBeGradual bool
	// ManyShards means that some shards may take their rows while others refuse theirs.
	ManyShards bool
	// Shard counts from 1 if the piece is sent to one shard after the other. MoreShards means that others follow.
	Shard      int
	MoreShards bool

	// Obstacle is set, with its reason, if the request must not be sent.
	Obstacle Obstacle
	Reason   *clickhouse.Exception

	table   *catalog.Table
	options Options
	insert  clickhouse.Insert
	// callers are the settings that came with the rows, and pins those that we have chosen for it.
	callers, pins map[string]string
	// variant is all that decides what the server stores under the token, apart from the piece.
	variant []byte
	gradual bool
	// token is the caller's own, if the piece is one batch that is shipped under it.
	token string
	// bodies counts the batches that go through format().
	bodies int
	// flags tells two encodings of the same rows apart: see fromInput.
	flags string
}

// Build makes a request of the piece, or of as much of its front as should be one INSERT.
func Build(piece segment.Piece, table *catalog.Table, options Options) (*Request, error) {
	r := newRequest(table, options)
	r.Piece = piece
	layout := piece.Header.Layout
	totals, err := r.cutAtToken()
	switch {
	case err != nil:
	case layout == nil:
		err = r.buildUnchecked()
	case totals.Verbatim > 0:
		r.callers = layout.Settings
		err = r.buildMixed(layout.Columns)
	default:
		r.callers = layout.Settings
		if err = r.cutToCost(totals); err == nil {
			err = r.buildRows(rowsOf(r.Piece, layout.Columns), options.Rename)
		}
	}
	if err == nil {
		r.Totals, err = r.Piece.Totals()
	}
	if err != nil {
		return nil, fmt.Errorf("reading segment %s: %w", piece.ID, err)
	}
	r.finish()
	if r.Shard > 1 && parseDigest(r.Digest).hash != parseDigest(options.Earlier).hash {
		// The shards or the rows have changed, so the earlier shards' rows are no longer these.
		options.Earlier, options.EarlierDone = digest{hash: "other", shard: 1}.String(), false
		return Build(piece, table, options)
	}
	return r, nil
}

// Empty returns the statement that rows for the table would be sent with, and no rows.
func Empty(table *catalog.Table, options Options) *Request {
	r := newRequest(table, options)
	nothing := storedRows{table.Columns, func(batchVisitor) error { return nil }, func(io.Writer) error { return nil }}
	r.Piece = new(segment.Index).Piece(0, 0)
	_ = r.buildRows(nothing, nil) // only reading rows can fail
	r.finish()
	return r
}

func newRequest(table *catalog.Table, options Options) *Request {
	if table.Server.CutsSelects {
		options.Avoid |= InputFunction
	}
	return &Request{table: table, options: options, insert: clickhouse.Insert{Table: table.Name}, pins: map[string]string{}, Deduplicated: true}
}

func (r *Request) finish() {
	r.chooseBlocks()
	if r.Totals.Batches-r.bodies > 1 && slices.ContainsFunc(r.table.Columns, hasJSON) {
		// Otherwise the server types a path by the block's earlier rows, so that a request with a
		// time in seconds would cut the fraction off the next request's. Merges make subcolumns later.
		r.pins["max_dynamic_subcolumns_in_json_type_parsing"] = "0"
	}
	if r.options.Round > 0 {
		r.variant = fmt.Appendf(r.variant, "round %d", r.options.Round)
	}
	r.Digest = digest{hash: r.Piece.Digest(r.variant), gradual: r.gradual, shard: r.Shard, flags: r.flags}.String()

	if server := r.table.Server; server.Forbids("timeout_overflow_mode", "throw") {
		if r.pins["max_execution_time"] = "0"; server.Forbids("max_execution_time", "0") {
			r.obstruct(Blocked, proto.ErrSettingConstraintViolation, "the account's profile makes the server confirm an insert that has run out of time and stored nothing; "+
				"let the account change timeout_overflow_mode or max_execution_time")
		}
	}
	if r.Uses&InputFunction != 0 && r.table.Server.CutsSelects {
		r.obstruct(Blocked, proto.ErrSettingConstraintViolation, "these rows must go through a SELECT, which the account's profile would cut short; "+
			"let the account change the setting limit, and filter no table function")
	}
	if r.Async = r.isAsync() && r.Uses&InputFunction == 0; r.Async {
		// The server then counts no rows, and honours a token only in some tables and versions.
		r.Rows, r.Deduplicated = 0, false
		if r.table.Server.Forbids("wait_for_async_insert", "1") {
			r.obstruct(Blocked, proto.ErrSettingConstraintViolation, "the account's profile makes the server confirm rows before it has stored them; "+
				"let the account change async_insert or wait_for_async_insert")
		}
	}
	if r.Merged && r.forbidsAny(sameChunks) {
		r.Deduplicated = false
	}
	if r.Shard > 0 {
		r.Rows = 0
	}
}

// obstruct keeps the gravest of the obstacles.
func (r *Request) obstruct(obstacle Obstacle, code proto.Error, reason string) {
	if obstacle > r.Obstacle {
		r.Obstacle, r.Reason = obstacle, clickhouse.NewException(code, reason)
	}
}

// Insert returns the INSERT under the token that ends in digest.
func (r *Request) Insert(digest, queryID, logComment string) clickhouse.Insert {
	insert := r.insert
	insert.QueryID = queryID
	insert.Settings, insert.Params = r.settings(r.callers, map[string]string{tokenSetting: cmp.Or(r.token, r.Piece.Token(digest)), "log_comment": logComment})
	return insert
}

// Probe returns an INSERT of no rows that fails if any batch would. For rows it is the same
// statement; for a verbatim batch it lacks what the caller brought.
func (r *Request) Probe() clickhouse.Insert {
	insert, callers := r.insert, r.callers
	if insert.Frames = nil; r.Verbatim {
		insert, callers = clickhouse.Insert{Table: insert.Table, Format: "Values"}, nil
	}
	insert.Settings, insert.Params = r.settings(callers, nil)
	return insert
}

// compressed turns a writer of data into a writer of frames.
func compressed(data func(io.Writer) error) func(io.Writer) error {
	return func(dst io.Writer) error {
		c := segment.NewCompressor(dst)
		return cmp.Or(data(c), c.Close())
	}
}
