package native_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

func TestOtherQueriesRunOnTheServer(t *testing.T) {
	r := newRig(t, "")
	r.db.Create("t", "id UInt64")
	s := r.dial()

	var numbers proto.ColUInt64
	var rows, read, logs int
	chtest.Must(t, s.Do(t.Context(), ch.Query{
		Body: "SELECT number FROM numbers(300000) GROUP BY number WITH TOTALS", Settings: []ch.Setting{set("send_logs_level", "trace")},
		Result:     proto.Results{{Data: &numbers}},
		OnResult:   func(_ context.Context, b proto.Block) error { rows += b.Rows; return nil },
		OnProgress: func(_ context.Context, p proto.Progress) error { read += int(p.Rows); return nil },
		OnLogs:     func(_ context.Context, l []ch.Log) error { logs += len(l); return nil },
	}))
	equal(t, "rows, with the totals", rows, 300001)
	equal(t, "rows read", read, 300000)
	equal(t, "there are logs", logs > 0, true)

	chtest.Must(t, s.Do(t.Context(), ch.Query{
		Body: "INSERT INTO t SELECT id FROM given", ExternalTable: "given", ExternalData: []proto.InputColumn{{Name: "id", Data: proto.ColUInt64{1}}},
	}))
	chtest.Must(t, s.Do(t.Context(), ch.Query{
		Body: "INSERT INTO t SELECT id + 1 FROM input('id UInt64') FORMAT Native", Input: proto.Input{{Name: "id", Data: proto.ColUInt64{1}}},
	}))
	refused(t, s.exec("SELECT throwIf(number = 99999) FROM numbers(100000) FORMAT Null WHERE"), proto.ErrSyntaxError, "")
	long := "SELECT toString(sum(id)) FROM t WHERE id NOT IN (" + strings.Repeat("77,", 20000) + "77)"
	equal(t, "a long query", s.text(long), "3")
	equal(t, "connections to the server", r.tcp.Accepted(), 1)
}

// refuseLogins has the link do that, since the test server does not survive refusing a native login.
func (r *rig) refuseLogins(code proto.Error, text string) {
	var b proto.Buffer
	proto.ServerCodeException.Encode(&b)
	(&proto.Exception{Code: code, Name: "DB::Exception", Message: "DB::Exception: " + text}).EncodeAware(&b, 0)
	r.tcp.Answer(b.Buf)
}

func TestTheServersRefusalOfALoginReachesTheClient(t *testing.T) {
	r := newRig(t, "")
	r.refuseLogins(proto.ErrUnknownDatabase, "Database nope does not exist")
	err := r.pool().Ping(t.Context())
	refused(t, err, proto.ErrUnknownDatabase, "")
	equal(t, "the text", fmt.Sprint(err), "code: 81, message: Database nope does not exist")
}

func TestAPasswordThatIsRefusedOnReconnectingDoesNotInsertInAnOutage(t *testing.T) {
	r := newRig(t, "")
	r.db.Create("t", "id UInt64")
	first, err := r.dialAs(chtest.Writer, r.NativeAddress)
	chtest.Must(t, err)
	second, err := r.dialAs(chtest.Writer, r.NativeAddress)
	chtest.Must(t, err)
	chtest.Must(t, second.insert("t", 1))

	r.down()
	r.refuseLogins(proto.ErrAuthenticationFailed, "Authentication failed")
	r.tcp.Up()
	refused(t, first.exec("SELECT 1"), proto.ErrAuthenticationFailed, "")
	refused(t, second.insert("t", 2), proto.ErrNetworkError, "not been checked")
}

func TestAProducerWithoutATokenNeedsNoLoginForSETAndUSE(t *testing.T) {
	r := newRig(t, "[[producers]]\nname = 'local'\ntables = ['*.t']")
	other := chtest.NewDatabase(t)
	other.Create("t", "id UInt64, s String")
	r.Env = append(r.Env, "CHPROXY_WAL_CLICKHOUSE_USER="+chtest.Writer.User, "CHPROXY_WAL_CLICKHOUSE_PASSWORD="+chtest.Writer.Password)
	r.Restart()
	r.refuseLogins(proto.ErrAuthenticationFailed, "Authentication failed")

	s, err := r.dialAs(chtest.Account{User: "default"}, r.NativeAddress)
	chtest.Must(t, err)
	s.run("USE "+other.Name, "SET format_csv_delimiter = ';'")
	refused(t, s.exec("SELECT 1"), proto.ErrAuthenticationFailed, "")
	chtest.Must(t, s.exec("INSERT INTO t FORMAT CSV 1;a", set("chproxy_wait", "1m")))
	equal(t, "rows", other.SQL("SELECT * FROM t"), "1\ta")
}

func TestACancelAndAClientThatLeavesEndTheQuery(t *testing.T) {
	r := newRig(t, "")
	for _, leave := range []bool{false, true} {
		c, running := r.login(r.NativeAddress), "SELECT count() FROM system.processes WHERE current_database = currentDatabase() AND query LIKE 'SELECT sum%'"
		c.send(queryPackets("SELECT sum(sleepEachRow(0.05)) FROM system.numbers SETTINGS max_block_size = 1"))
		chtest.Eventually(t, "the query runs", func() bool { return r.db.Int(running) == 1 })
		if leave {
			chtest.Must(t, c.Close())
		} else {
			c.send([]byte{byte(proto.ClientCodeCancel)})
			_ = c.outcome() // the server's version decides whether that is an exception
			c.send(queryPackets("SELECT 1"))
			chtest.Must(t, c.outcome())
		}
		chtest.Eventually(t, "the query ends", func() bool { return r.db.Int(running) == 0 })
	}
}

func TestStatementsSeeTheInsertsBeforeThem(t *testing.T) {
	r := newRig(t, "")
	r.db.Create("t", "id UInt64")
	s, token := r.dial(), set("insert_deduplication_token", "a")
	chtest.Must(t, s.insert("t", 1, token))
	equal(t, "a read", s.text("SELECT toString(count()) FROM t"), "1")
	chtest.Must(t, s.insert("t", 2))
	s.run("TRUNCATE t")
	chtest.Must(t, s.insert("t", 3, token))

	var warnings []ch.Log
	chtest.Must(t, s.Do(t.Context(), ch.Query{
		Body: "SELECT id FROM t", Settings: []ch.Setting{set("chproxy_wait", "0")}, Result: new(proto.Results).Auto(),
		OnLogs: func(_ context.Context, l []ch.Log) error { warnings = append(warnings, l...); return nil },
	}))
	if len(warnings) != 1 || !strings.HasSuffix(warnings[0].Text, r.db.Name+".t") {
		t.Errorf("a read that declines to wait got the warnings %v", warnings)
	}
	equal(t, "rows", s.text("SELECT toString(groupArray(id)) FROM t"), "[3]")
}

// The server is the client here: it speaks a newer revision, and writes states that no driver does.
func TestAServerCanUseTheProxyThroughRemote(t *testing.T) {
	r := newRig(t, "")
	r.db.Create("t", "id UInt64")
	r.db.Create("states", "q AggregateFunction(quantileTDigest, UInt64)")
	remote := func(table string) string {
		return fmt.Sprintf("remote('%s', %s.%s, '%s', '%s')", r.NativeAddress, r.db.Name, table, r.db.User, r.db.Password)
	}
	// Twice each, so that a connection is used again after packets that could not be followed.
	for range 2 {
		r.db.SQL("INSERT INTO FUNCTION " + remote("t") + " SELECT number FROM numbers(3)")
		r.db.SQL("INSERT INTO FUNCTION " + remote("states") + " SELECT quantileTDigestState(toUInt64(5))")
		equal(t, "states", r.db.SQL("SELECT finalizeAggregation(any(q)) FROM (SELECT q FROM "+remote("states")+" LIMIT 9)"), "5")
	}
	equal(t, "queued", r.counts().Queued, 2)
	r.down()
	r.db.SQL("INSERT INTO FUNCTION " + remote("t") + " SELECT number FROM numbers(3)")
	r.up()
	r.Flush()
	equal(t, "rows", r.db.SQL("SELECT count(), (SELECT count() FROM states) FROM "+remote("t")), "9\t2")
}

func TestAKnownCallerInsertsThroughAnOutageAndARestart(t *testing.T) {
	r := newRig(t, "")
	r.db.Create("t", "id UInt64 COMMENT 'the key'")
	options := r.options(r.NativeAddress)
	options.Auth.Username, options.Auth.Password = chtest.Writer.User, chtest.Writer.Password
	work := func(id uint64) string {
		conn := open(t, options)
		chtest.Must(t, conn.Ping(t.Context()))
		version, err := conn.ServerVersion()
		chtest.Must(t, err)
		var name, comment, skipped string
		chtest.Must(t, conn.QueryRow(t.Context(), "DESCRIBE TABLE t").Scan(&name, &skipped, &skipped, &skipped, &comment, &skipped, &skipped))
		batch, err := conn.PrepareBatch(t.Context(), "INSERT INTO t")
		chtest.Must(t, err)
		chtest.Must(t, batch.Append(id))
		chtest.Must(t, batch.Send())
		return fmt.Sprint(version.Version, version.Timezone, name, comment)
	}
	const create = "CREATE TABLE IF NOT EXISTS t (id UInt64) ENGINE = Memory"
	r.dial().run(create)
	before := work(1)

	r.down()
	r.Restart()
	equal(t, "what the client learns in the outage", work(2), before)
	_, err := r.dialAs(chtest.Reader, r.NativeAddress)
	refused(t, err, proto.ErrNetworkError, "not been checked")
	s := r.dial()
	s.run(create)
	refused(t, s.exec("SELECT count() FROM t"), proto.ErrNetworkError, "no reply from ClickHouse")
	refused(t, s.insert("unseen", 1), proto.ErrNetworkError, "not been seen")
	chtest.Must(t, s.Ping(t.Context()))
	chtest.Must(t, s.insert("t", 3))
	if counts := r.counts(); counts.Replayed != 2 || len(counts.Endpoints) != 1 || counts.Endpoints[0].Up {
		t.Errorf("the status says %+v", counts)
	}

	r.up()
	equal(t, "rows, on the same connection", s.text("SELECT toString(arraySort(groupArray(id))) FROM t"), "[1,2,3]")
	s.run("DROP TABLE t")
	r.down()
	refused(t, s.exec(create), proto.ErrNetworkError, "")
}

func TestAServerThatDiesOrHangsInAQuery(t *testing.T) {
	r := newRig(t, "")
	r.db.Create("t", "id UInt64")
	c := r.login(r.NativeAddress)
	c.send(queryPackets("SELECT sleep(3)", proto.Setting{Key: "interactive_delay", Value: "60000000"}))
	c.expect(proto.ServerCodeData)
	c.block()
	r.tcp.Down()
	refused(t, c.outcome(), proto.ErrNetworkError, "no reply")
	r.tcp.Up()
	c.send(queryPackets("DESCRIBE t"))
	chtest.Must(t, c.outcome())

	r.tcp.Freeze()
	c.send(queryPackets("DESCRIBE t"))
	chtest.Must(t, c.outcome())
	chtest.Must(t, r.dial().insert("t", 1))
	equal(t, "replayed", r.counts().Replayed, 1)
}

func TestQueriesFailOverAndComeBack(t *testing.T) {
	r := newRig(t, "")
	second := chtest.NewTCPLink(t, r.db.NativeAddress(), nil)
	r.Native += "," + second.Address
	r.Restart()
	s := r.dial()
	s.run("SET max_threads = 3")
	equal(t, "connections to the second", second.Accepted(), 0)
	r.tcp.Down()
	equal(t, "the session on the second", s.text("SELECT toString(getSetting('max_threads'))"), "3")
	equal(t, "connections to the second", second.Accepted(), 1)

	r.tcp.Up()
	chtest.Eventually(t, "a probe, and then the client, reach the first", func() bool {
		s.run("SELECT 1")
		return r.tcp.Accepted() == 3
	})
	second.Down()
	s.run("SELECT 1")
	equal(t, "connections to the first", r.tcp.Accepted(), 3)
}

func TestShutdownClosesConnectionsBetweenQueries(t *testing.T) {
	r := newRig(t, "[server]\nshutdown_timeout = '2m'")
	r.db.Create("t", "id UInt64")
	idle, used, inserting, reading := r.login(r.NativeAddress), r.login(r.NativeAddress), r.login(r.NativeAddress), r.login(r.NativeAddress)
	used.send(queryPackets("SELECT 1"))
	chtest.Must(t, used.outcome())
	inserting.send(queryPackets("INSERT INTO t VALUES"))
	inserting.header()
	reading.send(queryPackets("INSERT INTO t SELECT * FROM input('id UInt64') FORMAT Native"))
	reading.header()

	stopped := make(chan int)
	go func() { stopped <- r.Stop() }()
	for _, c := range []*rawClient{idle, used, inserting, reading} {
		if c == inserting || c == reading {
			c.send(slices.Concat(ids(1), dataPacket()))
			chtest.Must(t, c.outcome())
		}
		if err := c.outcome(); err == nil || !strings.Contains(err.Error(), "EOF") {
			t.Errorf("got %v, want the connection's end", err)
		}
	}
	equal(t, "the exit code", <-stopped, 0)
	equal(t, "rows", r.db.Int("SELECT count() FROM t"), 2)
}
