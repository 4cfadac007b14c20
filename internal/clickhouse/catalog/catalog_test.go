package catalog

import (
	"errors"
	"net/url"
	"strings"
	"testing"

	"github.com/ClickHouse/ch-go/proto"
	"github.com/rs/zerolog"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

func open(t *testing.T, db *chtest.Database, address, dir string) *Catalog {
	u, _ := url.Parse(address)
	account := clickhouse.Credentials{User: db.User, Password: db.Password}
	c, err := New(clickhouse.NewCluster(clickhouse.Options{URLs: []*url.URL{u}, Account: account}, zerolog.Nop()), Options{Dir: dir, MaxTables: 100, Log: zerolog.Nop()})
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestTheGuaranteeFollowsTheTableAndItsViews(t *testing.T) {
	db := chtest.NewDatabase(t)
	c := open(t, db, db.URL, t.TempDir())
	const tree = " ENGINE = MergeTree ORDER BY id "
	cases := []struct{ name, definition, view, guarantee, risk string }{
		{"it's `odd`", "(id UInt64)" + tree + chtest.Dedup, "", report.ExactlyOnce, ""},
		{"plain", "(id UInt64)" + tree, "", report.AtLeastOnce, "no deduplication window"},
		{"small", "(id UInt64)" + tree + "PARTITION BY id SETTINGS non_replicated_deduplication_window = 3", "", report.AtLeastOnce, "partitions"},
		{"memory", "(id UInt64) ENGINE = Memory", "", report.AtLeastOnce, "Memory"},
		{"buffer", "(id UInt64) ENGINE = Buffer(currentDatabase(), plain, 1, 1, 1, 1, 1, 1, 1)", "", report.AtLeastOnce, "server's memory"},
		{"filled", "(id UInt64, at DateTime DEFAULT now())" + tree + "PARTITION BY toDate(at) " + chtest.Dedup, "", report.ExactlyOnce, ""},
		{"clocked", "(id UInt64, at DateTime MATERIALIZED now(), day Date DEFAULT toDate(at))" + tree + "PARTITION BY day " + chtest.Dedup, "", report.AtLeastOnce, "partitioned by at"},
		{"null", "(id UInt64) ENGINE = Null", tree + chtest.Dedup, report.ExactlyOnce, ""},
		{"inner", "(id UInt64)" + tree + chtest.Dedup, tree, report.AtLeastOnce, "which a view writes to"},
		{"chain", "(id UInt64)" + tree + chtest.Dedup, "TO inner", report.AtLeastOnce, ".inner_id."},
	}
	for _, test := range cases {
		name := clickhouse.QuoteName(test.name)
		db.SQL("CREATE TABLE " + name + " " + test.definition)
		if test.view != "" {
			db.SQL("CREATE MATERIALIZED VIEW view_" + test.name + " " + test.view + " AS SELECT id FROM " + name)
		}
		table, err := c.Lookup(t.Context(), segment.Table{Database: db.Name, Name: test.name})
		if err != nil {
			t.Fatal(err)
		}
		risks := table.Risks()
		if table.Guarantee() != test.guarantee || len(risks) != min(1, len(test.risk)) || test.risk != "" && !strings.Contains(risks[0].Problem, test.risk) {
			t.Errorf("%s: %s, %+v", test.name, table.Guarantee(), risks)
		}
	}
}

func TestASchemaOutlivesAnOutageButNotItsTable(t *testing.T) {
	db := chtest.NewDatabase(t)
	db.Create("t", "id UInt64")
	link, dir, name := chtest.NewLink(t, db.URL), t.TempDir(), segment.Table{Database: db.Name, Name: "t"}
	c := open(t, db, link.URL, dir)
	first, _ := c.Lookup(t.Context(), name)
	if again, err := c.Refresh(t.Context(), name); first == nil || again != first {
		t.Fatalf("an unchanged table must keep its identity: %v", err)
	}
	db.SQL("ALTER TABLE t ADD COLUMN s String")
	if changed, _ := c.Refresh(t.Context(), name); len(changed.Columns) != 2 {
		t.Fatal("the new column was not seen")
	}
	asked := len(link.Requests())
	for range 200 {
		_, _ = c.Refresh(t.Context(), name)
	}
	if asked = len(link.Requests()) - asked; asked > 100 {
		t.Fatalf("200 refreshes made %d requests", asked)
	}

	link.Down()
	c = open(t, db, link.URL, dir)
	if kept, err := c.Lookup(t.Context(), name); err != nil || len(kept.Columns) != 2 {
		t.Fatalf("after a restart in an outage: %v", err)
	}
	if _, err := c.Lookup(t.Context(), segment.Table{Database: db.Name, Name: "unseen"}); !errors.Is(err, ErrUnavailable) {
		t.Fatalf("got %v", err)
	}

	link.Up()
	db.SQL("DROP TABLE t")
	c.Invalidate()
	if _, err := c.Lookup(t.Context(), name); clickhouse.Code(err) != proto.ErrUnknownTable || open(t, db, link.URL, dir).Known(name) != nil {
		t.Fatalf("got %v", err)
	}
}
