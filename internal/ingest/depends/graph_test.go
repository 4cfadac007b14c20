package depends

import (
	"slices"
	"strings"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

func table(name string) segment.Table { return segment.Table{Database: "d", Name: name} }

// These need a cluster or an account with few rights. The tests of httpapi cover the rest on a real server.
var objects = []clickhouse.Object{
	{Table: table("local"), Engine: "ReplacingMergeTree", KeepsOrder: true},
	{Table: table("all"), Engine: "Distributed", Create: "CREATE TABLE d.all (`id` UInt8) ENGINE = Distributed('c', 'd', 'local', rand())"},
	{Table: table("plain"), Engine: "MergeTree"},
	{Table: table("feeder"), Engine: "MergeTree", ViewDatabases: []string{"hidden"}, ViewNames: []string{"view"}},
}

func TestWhatIsNotKnownCountsAsInvolved(t *testing.T) {
	for _, c := range []struct {
		text, database string
		showsAll       bool
		want           string
	}{
		{"SELECT * FROM local", "d", true, "local all"},
		{"SELECT * FROM all", "d", true, "local all"},
		{"TRUNCATE local ON CLUSTER c", "d", true, "local all"},
		{"DROP TABLE all", "d", true, "all"},
		{"SELECT * FROM plain", "", true, "plain"},
		{"SELECT * FROM plain", "d", false, "plain feeder"},
		{"SELECT * FROM nowhere", "d", true, ""},
		{"SELECT * FROM nowhere", "d", false, "local all plain feeder"},
		{"SELECT * FROM url('http://localhost')", "d", true, "local all plain"},
		{"SELECT count() FROM numbers(1)", "d", false, ""},
	} {
		effects := statement.Survey([]byte(c.text), true, nil)
		visible := objects
		if c.showsAll {
			visible = objects[:3]
		}
		reach := NewGraph(visible, nil, c.showsAll).Reach(&effects, c.database)
		var got []string
		for _, o := range visible {
			if awaits, _ := reach.Awaits(o.Table); awaits {
				got = append(got, o.Name)
			}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%+v awaits %v", c, got)
		}
	}
}

func TestADistributedTableSharesTheFateOfItsShards(t *testing.T) {
	g, effects := NewGraph(objects, nil, true), statement.Survey([]byte("TRUNCATE local"), true, nil)
	if reach := g.Reach(&effects, "d"); !reach.ChangesRowsOf(table("all")) || reach.ChangesRowsOf(table("plain")) {
		t.Error("a TRUNCATE of the shards changes the wrong tables")
	}
	if got := g.Conflicts(table("local")); !slices.Equal(got, []segment.Table{table("all")}) || g.Conflicts(table("plain")) != nil {
		t.Errorf("the order of inserts matters with %v", got)
	}
}
