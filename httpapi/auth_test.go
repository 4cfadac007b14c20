package httpapi_test

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// as posts a statement with its data under an account.
func (r *rig) as(who chtest.Account, body string, params ...string) chtest.Reply {
	return r.Do(chtest.Request{Header: who.Header(), Params: chtest.Params(params...), Body: body})
}

func TestOtherUsersAreCheckedOnceAndRememberedThroughAnOutage(t *testing.T) {
	r := newRig(t, "")
	into, wrong := "INSERT INTO "+r.table+" (id) VALUES ", chtest.Account{User: "writer", Password: "wrong"}
	other := "INSERT INTO " + r.db.Create("u", "id UInt64") + " VALUES (9)"
	went(t, r.as(chtest.Writer, into+"(1)"), "transcoded")
	checks := len(r.link.Inserts())
	went(t, r.post(into+"(2)", "user", chtest.Writer.User, "password", chtest.Writer.Password), "transcoded")
	went(t, r.Do(chtest.Request{Header: header("X-ClickHouse-User", "writer", "X-ClickHouse-Key", chtest.Writer.Password), Body: into + "(3)"}), "transcoded")
	if now := len(r.link.Inserts()); checks != 1 || now != 1 {
		t.Errorf("%d checks, then %d", checks, now)
	}
	r.db.Create("whole", "id UInt64, s String")
	went(t, r.as(chtest.Writer, "INSERT INTO whole VALUES", "database", r.db.Name), "empty")
	refused(t, r.as(wrong, into+"(9)"), 403, 516)
	if reply := r.as(chtest.Account{User: "default", Password: "wrong"}, into+"(9)"); reply.Status != 401 && reply.Status != 403 {
		t.Errorf("a wrong password for default: %s", reply)
	}
	refused(t, r.as(chtest.Reader, into+"(9)"), 500, 497)
	refused(t, r.as(chtest.Writer, into+"(9)", "role", "none"), 404, 511)
	refused(t, r.Do(chtest.Request{Header: header("X-ClickHouse-User", "default", "Authorization", "Basic ZGVmYXVsdDo="), Body: into + "(9)"}), 403, 516)
	refused(t, r.Do(chtest.Request{Header: header("X-ClickHouse-User", "writer", "X-ClickHouse-SSL-Certificate-Auth", "on"), Body: "SELECT 1"}), 403, 516)

	r.link.Down()
	r.Restart()
	refused(t, r.as(wrong, into+"(9)"), 503, 210)
	went(t, r.as(chtest.Writer, into+"(4)"), "transcoded")
	went(t, r.as(chtest.Writer, "INSERT INTO whole (id) VALUES (1)", "database", r.db.Name), "transcoded")
	refused(t, r.as(chtest.Writer, other), 503, 210)
	refused(t, r.as(chtest.Reader, into+"(9)"), 503, 210)
	r.link.Up()
	r.hasIDs(1, 2, 3, 4)
}

func TestAnApprovalExpires(t *testing.T) {
	r := newRig(t, "[auth]\ncache_ttl = '50ms'")
	insert := func() chtest.Reply { return r.as(chtest.Writer, "1,", "query", "INSERT INTO "+r.table+" FORMAT CSV") }
	insert().MustOK(t)
	r.link.OnRequest(func(seen chtest.Seen) chtest.Fate {
		if seen.Header.Get("Authorization") == chtest.Writer.Header().Get("Authorization") {
			return chtest.Fate{Reply: chtest.Exception(403, 516, "AUTHENTICATION_FAILED")}
		}
		return chtest.Fate{}
	})
	chtest.Eventually(t, "the changed password is refused", func() bool { return insert().Code() == 516 })
	r.link.Down()
	refused(t, insert(), 503, 210)
}

func TestAUserGainsNothingFromTheProxysRights(t *testing.T) {
	t.Parallel()
	r := rigOn(t, chtest.Private(t, "").NewDatabase(), "")
	r.db.SQL("CREATE DATABASE grants")
	r.db.SQL("CREATE TABLE grants.allowed (id UInt64, s String, kept UInt8) ENGINE = MergeTree ORDER BY id")
	r.db.SQL("INSERT INTO t VALUES (1, 'private')")
	const into = "INSERT INTO grants.allowed (id, s) VALUES "

	went(t, r.as(chtest.Inserter, into+"(1, 'a')"), "transcoded")
	went(t, r.as(chtest.Inserter, into+"(1 + 1, lower('B'))"), "verbatim")
	refused(t, r.as(chtest.Inserter, "INSERT INTO "+r.table+" VALUES (9, '')"), 500, 497)
	refused(t, r.as(chtest.Inserter, into+"(9, (SELECT s FROM "+r.table+"))"), 500, 497)
	went(t, r.as(chtest.Inserter, into+"(3, currentUser())"), "direct")
	went(t, r.as(chtest.Inserter, into+"(4, 'd')", "additional_result_filter", "id > 0"), "direct")
	refused(t, r.as(chtest.Writer, into+"(9, '')", "allow_ddl", "1"), 500, 392)

	// The tenant has a default database, a delimiter, a constraint and a grant for two columns.
	tenant := chtest.Tenant
	went(t, r.as(tenant, "INSERT INTO allowed (id, s) FORMAT CSV 5;e,f"), "transcoded")
	refused(t, r.as(tenant, "INSERT INTO allowed (id, kept) VALUES (9, 9)"), 500, 497)
	refused(t, r.as(tenant, `INSERT INTO allowed FORMAT JSONEachRow {"id":9}`), 500, 497)
	refused(t, r.as(tenant, "INSERT INTO allowed (id, s) VALUES (9, '')", "input_format_skip_unknown_fields", "0"), 500, 452)
	went(t, r.as(tenant, `INSERT INTO allowed (id, s) FORMAT JSONEachRow {"id":6,"kept":9}`), "transcoded")
	r.holds("SELECT * FROM grants.allowed ORDER BY id", "(1,'a',0),(2,'b',0),(3,'inserter',0),(4,'d',0),(5,'e,f',0),(6,'',0)")
}

const producers = `
[server]
admin_token = "token-of-the-admin"
[log]
level = "debug"
[[producers]]
name = "app"
token = "token-of-the-app"
tables = ["$db.t*"]
[[producers]]
name = "local"
tables = ["$db.open"]
`

// rigAsWriter has an account with a password, so that a request without one is a stranger's.
func rigAsWriter(t *testing.T, env ...string) *rig {
	t.Helper()
	t.Parallel()
	r := rigOn(t, chtest.NewDatabase(t), producers,
		append(env, "CHPROXY_WAL_CLICKHOUSE_USER="+chtest.Writer.User, "CHPROXY_WAL_CLICKHOUSE_PASSWORD="+chtest.Writer.Password)...)
	r.Account = chtest.Writer
	return r
}

func TestAProducerMayOnlyInsertIntoItsTables(t *testing.T) {
	r := rigAsWriter(t)
	app := chtest.Account{User: "app", Password: "token-of-the-app"}
	r.db.Create("open", "id UInt64")
	r.insert(`{"id":1}`, "Authorization", "Bearer token-of-the-app").MustOK(t)
	went(t, r.as(app, "INSERT INTO t (id) VALUES (1 + 1)"), "verbatim")
	refused(t, r.insert(`{"id":9}`, "Authorization", "Bearer another"), 403, 516)
	refused(t, r.insert(`{"id":9}`, "Authorization", "Bearer token-of-the-admin"), 403, 516)
	refused(t, r.as(app, "INSERT INTO typo VALUES (9)"), 404, 60)
	for _, query := range []string{
		"INSERT INTO open VALUES (9)", "SELECT 1", "DROP TABLE t", "INSERT INTO t (id) SELECT 9",
		"INSERT INTO t (id) VALUES ((SELECT 9))", "INSERT INTO t (id) SETTINGS allow_introspection_functions = 1 VALUES (9)",
		"INSERT INTO t SETTINGS format_schema_source = 'query', format_schema = 'SELECT 1' FORMAT Protobuf x",
	} {
		refused(t, r.as(app, query), 403, 497)
	}

	r.link.Down()
	nobody := func(query string) chtest.Reply { return chtest.Do(r.URL, chtest.Request{Body: query}) }
	nobody("INSERT INTO open VALUES (3)").MustOK(t)
	refused(t, nobody("INSERT INTO t (id) VALUES (9)"), 503, 210)
	r.as(app, "INSERT INTO t (id) VALUES (4)").MustOK(t)
	r.link.Up()
	r.hasIDs(1, 2, 4)
	r.holds("SELECT * FROM open", "(3)")
	for _, seen := range r.link.Requests() {
		if sent := seen.Header.Get("Authorization"); sent == app.Header().Get("Authorization") || strings.HasPrefix(sent, "Bearer") {
			t.Errorf("a token reached the server with %q", seen.Query)
		}
	}
}

func TestNoSecretReachesDiskLogsMetricsOrStatus(t *testing.T) {
	r := rigAsWriter(t)
	verbatim := "INSERT INTO " + r.table + ` FORMAT JSONColumns {"id":[1]}`
	r.insert("").MustOK(t)
	r.Do(chtest.Request{Path: "/v1/tables/t/pause"}).MustOK(t)
	for _, down := range []bool{false, true} {
		if down {
			r.link.Down()
		}
		for _, who := range []chtest.Account{chtest.Writer, chtest.Reader, {User: "app", Password: "token-of-the-app"}, {User: "writer", Password: "a-mistyped-one"}} {
			for _, query := range []string{"SELECT 1", verbatim, "INSERT INTO " + r.table + " VALUES ('bad')"} {
				chtest.Do(r.URL, chtest.Request{Params: chtest.Params("user", who.User, "password", who.Password, "quota_key", "a-quota-key"), Body: query})
				r.as(who, query, "api_token", "an-api-token")
			}
		}
		r.post("CREATE TABLE IF NOT EXISTS m (id UInt8) ENGINE = MySQL('127.0.0.1:1', 'd', 't', 'u', 'an-engine-password')")
	}

	places := map[string][]byte{"log": []byte(r.Log()), "metrics": r.Get("/metrics").Body, "status": r.Get("/v1/status").MustOK(t).Body}
	var folders []string
	err := filepath.WalkDir(r.DataDir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			text, _ := os.ReadFile(path) // a file may vanish meanwhile
			places[path], folders = append(text, path...), append(folders, filepath.Base(filepath.Dir(path)))
		}
		return err
	})
	if err != nil || !slices.Contains(folders, "logins") || !slices.Contains(folders, "answers") || r.Table(r.table).PendingRows == 0 {
		t.Fatalf("too little was kept to tell: %v, %v", folders, err)
	}
	r.link.Up()
	r.Do(chtest.Request{Path: "/v1/tables/t/resume"}).MustOK(t)
	r.Flush()
	// Segments are compressed, so what they hold shows in what is sent from them.
	for _, seen := range r.link.Inserts() {
		if seen.Token() != "" {
			places["a shipment"] = append(places["a shipment"], seen.Params.Encode()+seen.Query...)
		}
	}
	for _, secret := range []string{
		chtest.Writer.Password, chtest.Reader.Password, "token-of-the-app", "token-of-the-admin", "a-mistyped-one", "a-quota-key", "an-api-token", "an-engine-password",
	} {
		sum := sha256.Sum256([]byte(secret))
		for place, text := range places {
			for _, form := range []string{secret, url.QueryEscape(secret), hex.EncodeToString(sum[:8]), base64.StdEncoding.EncodeToString(sum[:9])} {
				if bytes.Contains(text, []byte(form)) {
					t.Errorf("%s holds %q as %q", place, secret, form)
				}
			}
		}
	}
}

func TestControlRoutesNeedTheAdminAndRefuseOtherSites(t *testing.T) {
	r := rigAsWriter(t)
	admin := "Bearer token-of-the-admin"
	for _, c := range []struct {
		method, path string
		headers      []string
		want         int
	}{
		{"GET", "/v1/status", []string{"Authorization", admin}, 200},
		{"GET", "/v1/status?" + chtest.Params("user", "writer", "password", chtest.Writer.Password).Encode(), nil, 200},
		{"GET", "/v1/status", nil, 401},
		{"GET", "/v1/quarantine", []string{"Authorization", "Bearer token-of-the-app"}, 401},
		{"POST", "/v1/flush", []string{"Authorization", chtest.Reader.Header().Get("Authorization")}, 401},
		{"POST", "/v1/flush", []string{"Authorization", admin, "Sec-Fetch-Site", "same-origin"}, 200},
		{"POST", "/v1/flush", []string{"Authorization", admin, "Sec-Fetch-Site", "cross-site"}, 403},
		{"DELETE", "/v1/quarantine/x", []string{"Authorization", admin, "Origin", "https://other.example"}, 403},
		{"POST", "/v1/flush?timeout=soon", []string{"Authorization", admin}, 400},
		{"GET", "/v1/quarantine/none", []string{"Authorization", admin}, 404},
		{"GET", "/v1/quarantine/none/export", []string{"Authorization", admin}, 404},
		{"GET", "/debug/pprof/", []string{"Authorization", admin}, 404},
		{"GET", "/ui/", nil, 200},
		{"GET", "/metrics", nil, 200},
	} {
		if reply := chtest.Do(r.URL, chtest.Request{Method: c.method, Path: c.path, Header: header(c.headers...)}); reply.Status != c.want {
			t.Errorf("%s %s with %q: want %d, got %s", c.method, c.path, c.headers, c.want, reply)
		}
	}
}

func TestQuarantineIsHandledThroughTheControlRoutes(t *testing.T) {
	r := newRig(t, "[server]\npprof = true")
	r.Get("/debug/pprof/heap").MustOK(t)
	if reply := r.Get("/debug/pprof/cmdline"); reply.Status != 404 {
		t.Errorf("the command line, which may hold a password, is served: %s", reply)
	}
	r.db.SQL("CREATE TABLE `a/b 100%` (id UInt64, CONSTRAINT small CHECK id < 9) ENGINE = MergeTree ORDER BY id")
	r.Insert("`a/b 100%`", "CSV", "9").MustOK(t)
	control := func(path string) chtest.Reply { return r.Do(chtest.Request{Path: path}) }
	control("/v1/tables/" + url.PathEscape("a/b 100%") + "/pause").MustOK(t)
	if reply := control("/v1/flush?timeout=50ms"); reply.Status != 504 || !r.Table(r.db.Name+".a/b 100%").Paused {
		t.Errorf("a paused table was flushed: %s", reply)
	}
	control("/v1/tables/" + url.PathEscape("a/b 100%") + "/resume").MustOK(t)
	r.Flush()

	entries := chtest.Decode[report.Quarantine](t, r.Get("/v1/quarantine?table="+url.QueryEscape("a/b 100%"))).Entries
	if len(entries) != 1 {
		t.Fatalf("quarantine holds %+v", entries)
	}
	entry := "/v1/quarantine/" + url.PathEscape(entries[0].ID)
	if got := r.Get(entry + "/export").Text(); !strings.Contains(got, `"id":`) || !strings.Contains(got, "9") {
		t.Errorf("the export is %q", got)
	}
	r.db.SQL("ALTER TABLE `a/b 100%` DROP CONSTRAINT small")
	for _, want := range []int64{1, 0} {
		if moved := chtest.Decode[report.Moved](t, control(entry+"/replay")); moved.Rows != want {
			t.Errorf("a replay moved %+v", moved)
		}
	}
	r.holds("SELECT * FROM `a/b 100%`", "(9)")
}
