package native_test

import (
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

func TestADriverThatFirstConnectsInAnOutageIsServed(t *testing.T) {
	r := newRig(t, "")
	r.db.Create("t", "id UInt64, s String")
	r.Env = append(r.Env, "CHPROXY_WAL_CLICKHOUSE_LEARN_TABLES="+r.db.Name+".*", "CHPROXY_WAL_LOG_LEVEL=debug")
	r.Restart()
	r.AwaitLearnt(r.db.Name + ".t")
	r.down()
	r.Restart()

	conn := r.pool()
	var version, name, typ, rest string
	chtest.Must(t, conn.QueryRow(t.Context(), "SELECT version()").Scan(&version))
	chtest.Must(t, conn.QueryRow(t.Context(), "DESC TABLE t").Scan(&name, &typ, &rest, &rest, &rest, &rest, &rest))
	if version != r.db.SQL("SELECT version()") || name != "id" || typ != "UInt64" {
		t.Errorf("got the version %q and the column %s %s", version, name, typ)
	}
	batch, err := conn.PrepareBatch(t.Context(), "INSERT INTO t")
	chtest.Must(t, err)
	chtest.Must(t, batch.Append(uint64(1), "a"))
	chtest.Must(t, batch.Send())
	r.up()
	chtest.Eventually(t, "the row arrives", func() bool { r.Flush(); return r.db.Int("SELECT count() FROM t") == 1 })
}
