package catalog

import (
	"slices"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

var shardingKeys = map[string]string{
	`Distributed('c', 'd', 't')`:                                                   "",
	`Distributed('c', 'd', 't', rand())`:                                           "rand()",
	`Distributed('{cluster}', 'd', 't', cityHash64(a, 'x'), 'policy')`:             "cityHash64(a, 'x')",
	`Distributed('c', 'd', 't', cityHash64(a, 'x'))`:                               "cityHash64(a, 'x')",
	`Distributed('c\'', 'd', 't', id) SETTINGS fsync_after_insert = 1, x = 'f(1)'`: "id",
}

func TestTheShardingKeyIsReadFromTheEngine(t *testing.T) {
	for engine, key := range shardingKeys {
		s := describe(Sink{}, clickhouse.TableInfo{Engine: "Distributed", EngineFull: engine}, nil).Sharding
		if s.Key != key || s.Target.String() != "d.t" {
			t.Errorf("%s: got %+v", engine, s)
		}
	}
}

func TestAViewsVolatileColumnsAreFound(t *testing.T) {
	const view = "CREATE MATERIALIZED VIEW d.v TO d.t (`k` UInt64) AS SELECT r + 1 AS k, id * 2 AS twice, rand() AS r, id AS same FROM d.s"
	if got := volatileAliases(view); !slices.Equal(got, []string{"r", "k"}) {
		t.Fatalf("got %q", got)
	}
}

func TestOnlyANodeThatHadAColumnCanRetireIt(t *testing.T) {
	id, extra := chtype.Column{Name: "id", Type: "UInt8"}, chtype.Column{Name: "extra", Type: "String"}
	var h history
	for i, step := range []struct {
		node         string
		has, retired bool
	}{{"a", true, false}, {"b", false, false}, {"b", true, false}, {"a", false, true}, {"b", true, true}, {"b", false, true}, {"a", true, false}, {"b", false, false}} {
		seen := clickhouse.TableInfo{Node: step.node, Columns: []chtype.Column{id}}
		if step.has {
			seen.Columns = append(seen.Columns, extra)
		}
		if h, _ = h.after(seen); slices.Contains(h.Retired, signature(extra)) != step.retired {
			t.Fatalf("step %d: retired are %q", i, h.Retired)
		}
	}
}

func FuzzDescribe(f *testing.F) {
	for engine := range shardingKeys {
		f.Add(engine)
	}
	f.Fuzz(func(t *testing.T, sql string) {
		for _, engine := range []string{"Distributed", "MaterializedView", "ReplicatedMergeTree"} {
			row := clickhouse.TableInfo{Engine: engine, EngineFull: sql, Create: sql}
			if s := describe(Sink{}, row, nil); s.Window < 0 || (s.Sharding != nil) != (engine == "Distributed") {
				t.Fatalf("got %+v", s)
			}
			viewTarget(row, Sink{}.Name)
		}
	})
}
