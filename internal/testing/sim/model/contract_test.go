package model_test

import (
	"encoding/binary"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ClickHouse/ch-go/proto"
	"github.com/rs/zerolog"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/sim/model"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// backend is what a rule needs beyond clickhouse.Server. Node 0 is the one that the client talks to.
type backend interface {
	create(model.Table)
	exchange(model.Table)
	setColumn(node int, table, column string, present bool)
	// ids returns those that the tables of that name hold on all nodes, sorted.
	ids(table string) []uint64
}

var weights = []int{1, 2}

type modelBackend struct{ *model.Cluster }

func (m modelBackend) create(spec model.Table)   { m.Create(spec) }
func (m modelBackend) exchange(spec model.Table) { m.Exchange(spec) }
func (m modelBackend) setColumn(node int, table, column string, present bool) {
	m.SetColumn(node, table, column, present)
}

func (m modelBackend) ids(table string) (ids []uint64) {
	for _, c := range m.Stored(table) {
		ids = append(ids, c.Row["id"])
	}
	slices.Sort(ids)
	return ids
}

type realBackend []*chtest.Database

func (r realBackend) create(spec model.Table) {
	const columns = "id UInt64, p UInt64, v UInt64"
	constraint, partition, key, throw := "", "", "id", ""
	switch spec.Refuses {
	case model.ByConstraint:
		constraint = fmt.Sprint(", CONSTRAINT c CHECK v != ", model.Poison)
	case model.BySortingKey:
		key = fmt.Sprintf("intDiv(1, v - %d)", model.Poison)
	case model.ByView:
		throw = fmt.Sprintf(" WHERE NOT throwIf(v = %d)", model.Poison)
	}
	if spec.Partitioned {
		partition = "PARTITION BY p"
	}
	const mergeTree = "CREATE TABLE %s (%s) ENGINE = MergeTree %s ORDER BY %s SETTINGS non_replicated_deduplication_window = %d"
	for _, db := range r {
		db.SQL(fmt.Sprintf(mergeTree, spec.Local(), columns+constraint, partition, key, spec.Window))
		if spec.HasView {
			db.SQL(fmt.Sprintf(mergeTree, spec.Target(), columns, "", "id", spec.ViewWindow))
			db.SQL(fmt.Sprintf("CREATE MATERIALIZED VIEW %s TO %s AS SELECT id, p, v FROM %s%s", spec.View(), spec.Target(), spec.Local(), throw))
		}
		if spec.ShardKey != "" {
			db.SQL(fmt.Sprintf("CREATE TABLE %s (%s) ENGINE = Distributed(%s, %s, %s, %s)", spec.Name, columns, model.Name, db.Name, spec.Local(), spec.ShardKey))
		}
	}
}

// exchange keeps the old table's rows where ids finds them.
func (r realBackend) exchange(spec model.Table) {
	for _, db := range r {
		db.SQL(fmt.Sprintf("CREATE TABLE %s_old AS %[1]s", spec.Local()))
		db.SQL(fmt.Sprintf("EXCHANGE TABLES %s_old AND %[1]s", spec.Local()))
	}
}

func (r realBackend) setColumn(node int, table, column string, present bool) {
	change := "DROP COLUMN " + column
	if present {
		change = "ADD COLUMN " + column + " UInt64"
	}
	r[node].SQL("ALTER TABLE " + table + " " + change)
}

func (r realBackend) ids(table string) (ids []uint64) {
	for _, db := range r {
		for line := range strings.Lines(db.SQL(fmt.Sprintf("SELECT id FROM merge('^%s(_old)?$')", table))) {
			var id uint64
			_, _ = fmt.Sscan(line, &id) // a 0 fails the rule
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return ids
}

// trial is one rule's table on one backend.
type trial struct {
	*testing.T
	backend
	server clickhouse.Server
	spec   model.Table
	name   segment.Table
}

// rows makes a row of each id. Its tens are its partition, and the id 13 is poison.
func rows(ids ...uint64) (data []byte) {
	for _, id := range ids {
		for _, value := range []uint64{id, id / 10, id} {
			data = binary.LittleEndian.AppendUint64(append(data, 0), value)
		}
	}
	return data
}

// statement has the settings, given as names and values in turn, after those that make an insert synchronous.
func (t trial) statement(token string, data []byte, settings ...string) clickhouse.Insert {
	in := clickhouse.Insert{Table: t.name, Columns: model.BaseColumns, Format: model.UntypedFormat, Frames: func(w io.Writer) error {
		c := segment.NewCompressor(w)
		_, _ = c.Write(data) // Close reports it too
		return c.Close()
	}}
	for pair := range slices.Chunk(append([]string{"async_insert", "0", "distributed_foreground_insert", "1", "insert_deduplication_token", token}, settings...), 2) {
		in.Settings = append(in.Settings, clickhouse.Setting{Name: pair[0], Value: pair[1]})
	}
	return in
}

// run wants the insert to end with the code, and with the texts in its message.
func (t trial) run(in clickhouse.Insert, want proto.Error, texts ...string) (written int64) {
	t.Helper()
	confirmation, err := t.server.Insert(t.Context(), in)
	if clickhouse.Code(err) != want || (err == nil) != (want == 0) ||
		slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(err.Error(), text) }) {
		t.Fatalf("want code %d with %q, got %v", want, texts, err)
	}
	return confirmation.Written
}

func (t trial) insert(token string, data []byte, settings ...string) (written int64) {
	t.Helper()
	return t.run(t.statement(token, data, settings...), 0)
}

func (t trial) has(table string, want ...uint64) {
	t.Helper()
	if got := t.ids(table); !slices.Equal(got, want) {
		t.Fatalf("%s has %v, want %v", table, got, want)
	}
}

func (t trial) holds(want ...uint64) {
	t.Helper()
	t.has(t.spec.Local(), want...)
}

// logged names an insert as the shipper does.
func logged(in clickhouse.Insert, send clickhouse.Send, repeat bool) clickhouse.Insert {
	in.QueryID, in.Settings = send.QueryID, append(slices.Clip(in.Settings), clickhouse.Setting{Name: "log_comment", Value: send.LogComment(repeat)})
	return in
}

func (t trial) newSend() clickhouse.Send {
	return clickhouse.Send{Table: t.name, QueryID: t.name.String(), Since: time.Now()}
}

func (t trial) records(send clickhouse.Send, want clickhouse.Records) {
	t.Helper()
	got, err := t.server.Records(t.Context(), send)
	want.Node, want.Uptime, want.Flushed, want.Readable, want.PartsKnown = got.Node, got.Uptime, true, true, !want.Finished
	if err != nil || got != want || got.Node == "" {
		t.Fatalf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func (t trial) locate(cluster string) []clickhouse.Location {
	t.Helper()
	found, err := t.server.Locate(t.Context(), cluster, []segment.Table{{Database: t.name.Database, Name: t.spec.Local()}}, true)
	if err != nil || len(found) == 0 {
		t.Fatal(found, err)
	}
	return found
}

func TestTheModelAndARealServerFollowTheSameRules(t *testing.T) {
	servers := chtest.Shards(t, "", weights...)
	first := servers[0].NewDatabase()
	servers[1].SQL("CREATE DATABASE " + first.Name)
	address, err := url.Parse(first.URL)
	if err != nil {
		t.Fatal(err)
	}
	upstream := clickhouse.NewCluster(clickhouse.Options{URLs: []*url.URL{address}, Account: clickhouse.Credentials{User: first.User}}, zerolog.Nop())

	options := model.Options{Database: first.Name}
	for _, weight := range weights {
		options.Shards = append(options.Shards, clickhouse.Shard{Weight: weight, Replicas: 1})
	}
	for i, rule := range rules {
		rule.table.Name = fmt.Sprint("t", i)
		try := func(t *testing.T, b backend, server clickhouse.Server) {
			b.create(rule.table)
			rule.check(trial{t, b, server, rule.table, segment.Table{Database: first.Name, Name: rule.table.Name}})
		}
		t.Run(rule.name+"/model", func(t *testing.T) {
			cluster := model.New(options)
			try(t, modelBackend{cluster}, cluster.Endpoint(false, 0).Connect(func() bool { return true }))
		})
		t.Run(rule.name+"/real", func(t *testing.T) {
			b := realBackend{{Server: servers[0].For(t), Name: first.Name}, {Server: servers[1].For(t), Name: first.Name}}
			try(t, b, upstream.Endpoints()[0].Server())
		})
	}
}
