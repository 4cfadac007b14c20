package httpapi_test

import (
	"bytes"
	"encoding/json"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ClickHouse/clickhouse-go/v2"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// newLearningRig returns once the proxy has learnt its table t, to which nobody has written.
func newLearningRig(t *testing.T, env ...string) *rig {
	t.Parallel()
	return learningRigOn(t, chtest.NewDatabase(t), env...)
}

func learningRigOn(t *testing.T, db *chtest.Database, env ...string) *rig {
	r := rigOn(t, db, "", append(env, "CHPROXY_WAL_CLICKHOUSE_LEARN_TABLES="+db.Name+".*", "CHPROXY_WAL_LOG_LEVEL=debug")...)
	r.AwaitLearnt(db.Name + ".t")
	return r
}

func TestLearntAnswersAreTheServers(t *testing.T) {
	r := newLearningRig(t)
	went(t, r.post(`CREATE TABLE odd (id UInt64 COMMENT 'a/b"\'\\\t\x01\xff\xe2\x80\xa8é', pair Tuple(a UInt8, b String) CODEC(ZSTD),
		at DateTime DEFAULT now(), twice UInt64 ALIAS id * 2) ENGINE = MergeTree ORDER BY id`), "direct")
	r.AwaitLearnt(r.db.Name + ".odd")
	r.link.Down()
	r.Restart()

	same := func(query string, params ...string) {
		t.Helper()
		want := r.db.Do(chtest.Request{Body: query, Params: chtest.Params(params...)})
		got := went(t, r.post(query, params...), "replayed")
		if strings.HasSuffix(query, "JSON") || strings.HasSuffix(query, "JSONCompact") {
			type document struct {
				Meta, Data json.RawMessage
				Rows       int
			}
			if !reflect.DeepEqual(chtest.Decode[document](t, got), chtest.Decode[document](t, want)) {
				t.Errorf("%s\n got %s\nwant %s", query, got, want)
			}
		} else if !bytes.Equal(got.Body, want.Body) {
			t.Errorf("%s %q\n got %.900q\nwant %.900q", query, params, got.Body, want.Body)
		}
		if got, want := got.Header.Get("Content-Type"), want.Header.Get("Content-Type"); got != want {
			t.Errorf("%s is of the type %s, want %s", query, got, want)
		}
	}
	formats := []string{"TSKV", "JSONEachRow", "JSON", "JSONCompact", "Native"}
	for _, base := range []string{"TabSeparated", "CSV", "JSONCompactEachRow", "RowBinary"} {
		formats = append(formats, base, base+"WithNames", base+"WithNamesAndTypes")
	}
	for _, format := range formats {
		same("DESCRIBE TABLE odd FORMAT " + format)
		same("SELECT displayName(), version(), revision(), serverTimezone(), toUInt8(getSetting('readonly')) FORMAT " + format)
	}
	for _, query := range []string{
		"select 1", `DESC TABLE "` + r.db.Name + `"."t";`, "EXISTS t", "SELECT version(), timezone(), currentDatabase()",
		"SELECT currentUser() AS user, timezone() AS timezone, version() AS version LIMIT 1",
		"SELECT pair, twice, 1 FROM odd WHERE 1=0 FORMAT RowBinaryWithNamesAndTypes", "SELECT id FROM odd LIMIT 0 FORMAT Native",
		"SELECT name, value, readonly as readonly FROM system.settings LIMIT 100\n FORMAT Native",
	} {
		same(query)
	}
	same("DESCRIBE `odd`", "default_format", "TSV", "describe_include_subcolumns", "0", "async_insert", "1", "session_id", r.db.Name)
	same("SELECT 1 AS check\n FORMAT Native", "client_protocol_version", "54405")

	for _, unknown := range []string{
		"DESCRIBE missing", "EXISTS missing", "DESCRIBE t FORMAT Pretty", "DESCRIBE odd SETTINGS describe_include_subcolumns = 1",
		"DESCRIBE t SETTINGS no_such_setting = 1", "SELECT timezone() SETTINGS session_timezone = 'Asia/Tokyo'", "SELECT 1 FROM t LIMIT 1",
		"SELECT 1 FORMAT CSV SETTINGS output_format_csv_crlf_end_of_line = 1", "SELECT 256", "SELECT 1 AS id, id FROM t LIMIT 0",
	} {
		if reply := r.post(unknown); reply.Status != http.StatusServiceUnavailable {
			t.Errorf("%s is answered with %s", unknown, reply)
		}
	}
	stranger := r.Do(chtest.Request{Body: "DESCRIBE t", Header: chtest.Account{User: "stranger"}.Header(), Params: chtest.Params("database", r.db.Name)})
	if stranger.OK() {
		t.Errorf("a stranger is told %s", stranger)
	}
}

func TestADriverThatFirstConnectsInAnOutageCanInsert(t *testing.T) {
	r := newLearningRig(t)
	r.link.Down()
	refused(t, r.insert(`{"id":"x"}`), http.StatusBadRequest, 27)
	conn, err := clickhouse.Open(&clickhouse.Options{
		Protocol: clickhouse.HTTP, Addr: []string{r.Address}, Compression: &clickhouse.Compression{Method: clickhouse.CompressionLZ4},
		Auth: clickhouse.Auth{Database: r.db.Name, Username: r.Account.User, Password: r.Account.Password}, DialTimeout: time.Minute,
	})
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	batch, err := conn.PrepareBatch(t.Context(), "INSERT INTO t")
	if err != nil {
		t.Fatal(err)
	}
	if err := batch.Append(uint64(7), "a"); err != nil || batch.Send() != nil {
		t.Fatalf("the batch was not sent: %v", err)
	}
	r.up()
	r.hasIDs(7)
}

func TestAColumnThatCameAfterATableWasLearntKeepsItsValues(t *testing.T) {
	r := newLearningRig(t)
	r.db.SQL("ALTER TABLE t ADD COLUMN late String")
	r.link.Down()
	went(t, r.insert(`{"id":1,"late":"kept","never":0}`), "verbatim")
	r.up()
	r.holds("SELECT id, late FROM t", "(1,'kept')")
}

func TestLearningFollowsShippingAndLeavesAnIdleServerAlone(t *testing.T) {
	r := newLearningRig(t)
	went(t, r.post("DESCRIBE t"), "direct")
	r.db.SQL("ALTER TABLE t ADD COLUMN late String")
	r.db.Create("other", "id UInt64")
	went(t, r.insert(`{"id":1}`), "transcoded")
	r.Flush()
	listings := func() int {
		return len(slices.DeleteFunc(r.link.Requests(), func(s chtest.Seen) bool { return !bytes.Contains(s.Body, []byte("AS definition")) }))
	}
	r.AwaitLearnt(r.db.Name + ".other")
	r.AwaitLearnt(r.db.Name+".t", 2)
	if n := listings(); n != 2 {
		t.Errorf("the tables were listed %d times, for a start and one INSERT", n)
	}
	r.link.Down()
	for _, query := range []string{"DESCRIBE t", "DESCRIBE other"} {
		if got, want := went(t, r.post(query), "replayed").Text(), r.db.SQL(query); got != want {
			t.Errorf("%s gives %q, want %q", query, got, want)
		}
	}
}

func TestOnlyWritableTablesAreLearntAndDDLOutdatesThem(t *testing.T) {
	t.Parallel()
	db, account := &chtest.Database{Server: chtest.Private(t, ""), Name: "loading"}, chtest.Loader
	db.Server.SQL("CREATE DATABASE loading")
	db.Create("read_only", "id UInt64")
	db.Create("`t 2`", "id UInt64")
	r := learningRigOn(t, db, "CHPROXY_WAL_CLICKHOUSE_USER="+account.User, "CHPROXY_WAL_CLICKHOUSE_PASSWORD="+account.Password)
	r.Account = account
	r.AwaitLearnt(db.Name + ".t 2")
	// No pass can follow the DROP.
	r.link.OnRequest(func(s chtest.Seen) chtest.Fate {
		return chtest.Fate{Hang: bytes.HasPrefix(s.Body, []byte("SHOW GRANTS"))}
	})
	went(t, r.post("DROP TABLE t"), "direct")
	r.link.Down()
	went(t, r.post("DESCRIBE `t 2`"), "replayed")
	for _, query := range []string{"DESCRIBE read_only", "DESCRIBE t", "EXISTS t"} {
		if reply := r.post(query); reply.OK() {
			t.Errorf("%s is answered with %s", query, reply)
		}
	}
}
