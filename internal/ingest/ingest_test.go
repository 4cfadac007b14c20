package ingest

import (
	"context"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/config"
	"github.com/chproxy-wal/chproxy-wal/internal/format"
	"github.com/chproxy-wal/chproxy-wal/internal/format/careful"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/auth"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/learn"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/metrics"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/memdisk"
	"github.com/chproxy-wal/chproxy-wal/segment"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

// outage is a Catalog that knows one schema, and a Cluster that is down.
type outage struct {
	learn.Catalog
	learn.Cluster
	table *catalog.Table
}

func (outage) Confirmed(segment.Table) bool { return true }

func (o outage) Lookup(context.Context, segment.Table) (*catalog.Table, error)  { return o.table, nil }
func (o outage) Refresh(context.Context, segment.Table) (*catalog.Table, error) { return o.table, nil }
func (outage) Database() string                                                 { return "db" }
func (outage) Probe(context.Context)                                            {}
func (outage) Invalidate()                                                      {}
func (outage) Pick() *clickhouse.Endpoint                                       { return nil }
func (outage) Reachable() bool                                                  { return false }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// inMemory runs a test in virtual time, on a core that has no real file and no server. The caller
// is a producer. Afterwards all memory must have been given back.
func inMemory(t *testing.T, test func(*testing.T, *Core, *Caller)) { onDisk(t, memdisk.New(1), test) }

func onDisk(t *testing.T, disk *memdisk.Disk, test func(*testing.T, *Core, *Caller)) {
	synctest.Test(t, func(t *testing.T) {
		cfg, counts := config.Default(), metrics.New()
		cfg.Producers = []config.Producer{{Name: "p", Token: "secret", Tables: []string{"db.t"}}}
		store, err := wal.Open("/data", wal.Options{FS: disk.Process(), FsyncSeconds: counts.FsyncSeconds})
		check(t, err)
		defer store.Close()
		schema, err := format.NewSchema([]chtype.Column{{Name: "id", Type: "UInt64"}}, "UTC", nil)
		check(t, err)
		server := outage{table: &catalog.Table{Schema: schema, Facts: catalog.Facts{Server: &catalog.Server{}}}}
		core := New(Options{Config: cfg, Store: store, Catalog: server, Cluster: server, Metrics: counts})
		who, err := core.Identify(Claim{Credentials: auth.Credentials{Token: "secret"}})
		check(t, err)
		test(t, core, who)
		if m := core.memory; m.Statements.Used()+m.Bodies.Used()+m.Work.Used()+core.scratch.Used() > 0 {
			t.Error("some memory is still reserved")
		}
	})
}

func insertCSV(t *testing.T, core *Core, who *Caller, table, rows, token string) (Receipt, error) {
	insert, err := core.Prepare(t.Context(), who, statement.Statement{Table: table, Format: "CSV"})
	if err != nil {
		return Receipt{}, err
	}
	body, err := core.OpenBody(t.Context(), Source{Reader: strings.NewReader(rows)})
	check(t, err)
	defer body.Close()
	return insert.Write(t.Context(), body, WriteOptions{Token: token})
}

func TestAKeptCallerIsJudgedByEachStatementAndThePresentConfiguration(t *testing.T) {
	inMemory(t, func(t *testing.T, core *Core, who *Caller) {
		for _, duplicate := range []bool{false, true} {
			if receipt, err := insertCSV(t, core, who, "t", "1\n2\n", "k"); err != nil || receipt.Rows != 2 || receipt.Duplicate != duplicate {
				t.Errorf("want duplicate=%v, got %+v, %v", duplicate, receipt, err)
			}
		}
		if _, err := insertCSV(t, core, who, "other", "3\n", ""); err == nil || AsError(err).Kind != Denied {
			t.Errorf("another table: %v", err)
		}
		core.Reload(config.Default())
		if _, err := insertCSV(t, core, who, "t", "3\n", ""); err == nil || AsError(err).Kind != Unauthenticated {
			t.Errorf("after the producer was removed: %v", err)
		}
	})
}

type postedRows []int64

func (*postedRows) Start(...report.Progress)    {}
func (p *postedRows) Post(line report.Progress) { *p = append(*p, line.Rows) }

func TestAStreamStoresItsRowsWhileTheSenderIsSilent(t *testing.T) {
	inMemory(t, func(t *testing.T, core *Core, who *Caller) {
		insert, err := core.PrepareCareful(t.Context(), who, segment.Table{Name: "t"}, CarefulOptions{Reader: careful.Options{Format: "json"}})
		check(t, err)
		source, sender := io.Pipe()
		stream, err := insert.OpenStream(t.Context(), StreamOptions{Source: source, Name: "s"})
		check(t, err)
		defer stream.Close()
		go func() {
			_, _ = io.WriteString(sender, "{\"id\":1}\n{\"id\":")
			time.Sleep(time.Hour)
			_, _ = io.WriteString(sender, "2}\n")
			sender.Close()
		}()
		var posted postedRows
		last, err := stream.Run(t.Context(), Resume{}, &posted)
		if err != nil || len(posted) != 1 || posted[0] != 1 || last.Rows != 2 || insert.Position("s") != 2 {
			t.Errorf("posted %v, then %+v, %v", posted, last, err)
		}
	})
}

func TestTheLogsOwnRejectionsAreWordedAsExceptions(t *testing.T) {
	for cause, code := range map[error]proto.Error{wal.ErrDamaged: proto.ErrCorruptedData, wal.ErrOriginalQuarantined: proto.ErrIncorrectData} {
		e := AsError(&wal.Rejection{Cause: cause, Quarantined: true})
		if e.Kind != Rejected || e.Code != code || !e.Quarantined || strings.Count(e.Exception(), "DB::Exception") != 1 || !strings.HasSuffix(e.Text, "("+code.String()+")") {
			t.Errorf("%v: got %#v", cause, e)
		}
	}
}

// Replies take a code's name from ch-go, which derives it from a Go identifier.
func TestCodesHaveClickHousesNames(t *testing.T) {
	for code, name := range map[proto.Error]string{
		proto.ErrHTTPLengthRequired: "HTTP_LENGTH_REQUIRED", proto.ErrReadonly: "READONLY", proto.ErrCorruptedData: "CORRUPTED_DATA",
	} {
		if code.String() != name {
			t.Errorf("code %d is %s, want %s", code, code.String(), name)
		}
	}
}
