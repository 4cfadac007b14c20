package native_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/ClickHouse/ch-go"
	"github.com/ClickHouse/ch-go/proto"
	"github.com/ClickHouse/clickhouse-go/v2"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

func TestInsertsLeaveTheRowsOfDirectOnesAndMergeWithHTTP(t *testing.T) {
	r := newRig(t, "")
	const columns = "id UInt64, ts DateTime64(3), name LowCardinality(String), tags Map(String, Array(Nullable(Int8))), " +
		"note String DEFAULT concat('n', toString(id)), twice UInt64 MATERIALIZED id * 2"
	at, one := time.Unix(1700000000, 0), int8(1)
	for table, address := range map[string]string{"direct": r.db.NativeAddress(), "proxied": r.NativeAddress} {
		r.db.Create(table, columns)
		for n, method := range []clickhouse.CompressionMethod{clickhouse.CompressionNone, clickhouse.CompressionLZ4, clickhouse.CompressionZSTD} {
			options := r.options(address)
			options.Compression.Method = method
			conn := open(t, options)
			batch, err := conn.PrepareBatch(t.Context(), "INSERT INTO "+table+" (tags, id, ts, name)")
			chtest.Must(t, err)
			for i := range 3000 {
				chtest.Must(t, batch.Append(map[string][]*int8{"k": {&one, nil}}, uint64(n*3000+i), at, fmt.Sprint("name", i%7)))
				if i%1000 == 0 {
					chtest.Must(t, batch.Flush())
				}
			}
			chtest.Must(t, batch.Send())

			chtest.Must(t, conn.Exec(t.Context(), "INSERT INTO "+table+" (id, ts) VALUES (?, ?)", 10000+n, at))
			chtest.Must(t, conn.Exec(t.Context(), "INSERT INTO "+table+fmt.Sprintf(` FORMAT JSONEachRow {"id": %d}`, 11000+n)))
			// The parameters come after a text that is too long to be held.
			ctx := clickhouse.Context(t.Context(), clickhouse.WithParameters(clickhouse.Parameters{"t": table, "name": fmt.Sprint(`it's \t`, n)}))
			chtest.Must(t, conn.Exec(ctx, "INSERT INTO {t:Identifier} (id, name) VALUES "+strings.Repeat("(12000, 'x'),", 30000)+"(12001, {name:String})"))
		}
	}
	r.db.Insert("direct", "CSV", "1,2020-01-01 00:00:00,a,{},b").MustOK(t)
	r.Insert(r.db.Name+".proxied", "CSV", "1,2020-01-01 00:00:00,a,{},b").MustOK(t)
	equal(t, "rows before the flush", r.db.Int("SELECT count() FROM proxied"), 0)

	r.Flush()
	const digest = "SELECT count(), sum(cityHash64(toString(tuple(*, twice)))) FROM "
	equal(t, "rows", r.db.SQL(digest+"proxied"), r.db.SQL(digest+"direct"))
	equal(t, "INSERTs", len(r.http.Inserts()), 1)
	equal(t, "batches", r.Table(r.db.Name+".proxied").AcceptedRequests, 13)
	equal(t, "native inserts", r.counts().Queued, 12)
	for _, line := range []string{`outcome="queued",protocol="native"} 12`, `outcome="queued",protocol="http"} 1`} {
		if !strings.Contains(r.Get("/metrics").Text(), "chproxy_wal_protocol_requests_total{"+line+"\n") {
			t.Errorf("the metrics lack %s", line)
		}
	}
}

func TestTheHeaderIsTheServersOwn(t *testing.T) {
	r := newRig(t, "")
	r.db.Create("t", "id UInt64, `a b` Array(LowCardinality(Nullable(String))), e Enum8('it\\'s' = 1), n Nested(x Int8, y String), "+
		"p Tuple(a Int8, b Tuple(c DateTime('Asia/Tokyo'))), s SimpleAggregateFunction(sum, UInt64), c AggregateFunction(uniq, String), "+
		"raw String EPHEMERAL 'r', d String DEFAULT concat(raw, '\\t'), m UInt64 MATERIALIZED id + 1, l UInt64 ALIAS id")
	check := func(text string, settings ...proto.Setting) {
		t.Helper()
		var headers []string
		for _, address := range []string{r.db.NativeAddress(), r.NativeAddress} {
			c := r.login(address)
			c.send(queryPackets(text, settings...))
			headers = append(headers, c.header())
			c.send(dataPacket())
			chtest.Must(t, c.outcome())
		}
		equal(t, text, headers[1], headers[0])
	}
	check("INSERT INTO t VALUES")
	check("INSERT INTO t VALUES;")
	check("INSERT INTO t (raw, n.x, id) FORMAT CSV\n")
	check("INSERT INTO t FORMAT Native", proto.Setting{Key: "low_cardinality_allow_in_native_format", Value: "0"})
	check("INSERT INTO t (id, m) SETTINGS insert_allow_materialized_columns = 1 VALUES")
	r.db.SQL("ALTER TABLE t MODIFY COLUMN id Int128")
	check("INSERT INTO t VALUES")
	equal(t, "queries passed on", r.counts().Forwarded, 0)

	s := r.dial()
	refused(t, s.exec("INSERT INTO t (nope) VALUES"), proto.ErrNoSuchColumnInTable, "nope")
	refused(t, s.exec("INSERT INTO nope VALUES"), proto.ErrUnknownTable, "nope")
}

func TestBlocksThatDifferFromTheHeaderActAsOnTheServer(t *testing.T) {
	r := newRig(t, "")
	r.db.Create("t", "id UInt64, d UInt64 DEFAULT 7")
	column := func(name string, data proto.ColInput) proto.InputColumn {
		return proto.InputColumn{Name: name, Data: data}
	}
	id, d := column("id", proto.ColUInt64{1}), column("d", proto.ColUInt64{2})
	for name, block := range map[string][]byte{
		"another order": dataPacket(d, id), "another type": dataPacket(column("id", proto.ColInt8{1}), d),
		"a column less": dataPacket(id), "a column more": dataPacket(id, d, column("x", proto.ColUInt64{3})),
		"a NULL":  dataPacket(id, column("d", &proto.ColNullable[uint64]{Nulls: proto.ColUInt8{1}, Values: &proto.ColUInt64{0}})),
		"no rows": dataPacket(column("id", proto.ColUInt64{}), column("d", proto.ColUInt64{})),
	} {
		var results []string
		for _, address := range []string{r.db.NativeAddress(), r.NativeAddress} {
			c := r.login(address)
			c.send(queryPackets("INSERT INTO t VALUES"))
			c.header()
			c.send(block, dataPacket())
			err := c.outcome()
			r.Flush()
			results = append(results, fmt.Sprint(err == nil, r.db.SQL("SELECT * FROM t")))
			r.db.SQL("TRUNCATE t")
		}
		equal(t, name, results[1], results[0])
	}
}

func TestAnInsertThatIsCancelledCutOffOrRefusedStoresNothing(t *testing.T) {
	r := newRig(t, "[limits]\nmax_body = '64KiB'")
	table := r.db.Create("t", "id UInt64")
	begin := func(c *rawClient) *rawClient {
		c.send(queryPackets("INSERT INTO t VALUES"))
		c.header()
		return c
	}
	whole := append(ids(1, 2), append(ids(3), dataPacket()...)...)
	for cut := range whole {
		c := begin(r.login(r.NativeAddress))
		c.send(whole[:cut])
		chtest.Must(t, c.Conn.(interface{ CloseWrite() error }).CloseWrite())
		if c.outcome() == nil {
			t.Fatalf("an insert cut at byte %d was acknowledged", cut)
		}
	}
	c := begin(r.login(r.NativeAddress))
	c.send(ids(make([]uint64, 5000)...), ids(make([]uint64, 5000)...), dataPacket())
	refused(t, c.outcome(), proto.ErrTooManyBytes, "limits")

	// One connection takes all of these, and stays usable.
	c = begin(r.login(r.NativeAddress))
	c.send(ids(4), []byte{byte(proto.ClientCodeCancel)})
	refused(t, c.outcome(), proto.ErrQueryWasCancelled, "cancelled")
	c.send(append(queryPackets("INSERT INTO t VALUES (5)"), byte(proto.ClientCodeCancel)))
	refused(t, c.outcome(), proto.ErrQueryWasCancelled, "cancelled")
	c.send(queryPackets("INSERT INTO t FORMAT CSV 6\nx"))
	refused(t, c.outcome(), proto.ErrIncorrectData, "row 2")
	c.send(queryPackets("INSERT INTO nope VALUES"), ids(7), dataPacket())
	refused(t, c.outcome(), proto.ErrUnknownTable, "nope")
	begin(c).send(ids(8), dataPacket())
	chtest.Must(t, c.outcome())

	equal(t, "rows accepted", r.Table(table).AcceptedRows, 1)
	r.Flush()
	equal(t, "rows", r.db.SQL("SELECT id FROM t"), "8")
}

func TestTokensSettingsAndWaitsActAsOnHTTP(t *testing.T) {
	r := newRig(t, "")
	table, s := r.db.Create("t", "id UInt64, query String DEFAULT queryID()"), r.dial()
	chtest.Must(t, s.insert("t", 1, set("insert_deduplication_token", "a")))
	chtest.Must(t, s.insert("t", 2, set("insert_deduplication_token", "a")))
	r.Insert(table+" (id)", "CSV", "3", "insert_deduplication_token", "a").MustOK(t)
	chtest.Must(t, s.insert("t", 4, ch.Setting{Key: "a_newer_servers_setting", Value: "1"}))
	chtest.Must(t, s.exec("INSERT INTO t FORMAT CSV 5;x", set("format_csv_delimiter", ";")))
	chtest.Must(t, s.Do(t.Context(), ch.Query{Body: "INSERT INTO t (id) VALUES (6)", QueryID: "mine"}))
	equal(t, "rows before the wait", r.db.Int("SELECT count() FROM t"), 0)
	chtest.Must(t, s.insert("t", 7, set("chproxy_wait", "1m")))
	equal(t, "rows", r.db.SQL("SELECT arraySort(groupArray(id)), maxIf(query, id = 5), maxIf(query, id = 6) FROM t"), "[1,4,5,6,7]\tx\tmine")
	equal(t, "verbatim requests", len(r.Table(table).Verbatim), 0)

	refused(t, s.insert("t", 8, set("chproxy_wait", "soon")), proto.ErrBadArguments, "duration")
	r.down()
	s.run("SET chproxy_wait = '50ms'")
	refused(t, s.insert("t", 9), proto.ErrTimeoutExceeded, "still queued")
}

func TestCallersCanDoOnlyWhatTheirCredentialsAllow(t *testing.T) {
	r := newRig(t, "[[producers]]\nname = 'app'\ntoken = 'secret'\ntables = ['*.t']")
	r.db.Create("t", "id UInt64")
	r.db.Create("other", "id UInt64")
	_, err := r.dialAs(chtest.Account{User: chtest.Writer.User, Password: "wrong"}, r.NativeAddress)
	refused(t, err, proto.ErrAuthenticationFailed, "")
	as := func(account chtest.Account) session {
		s, err := r.dialAs(account, r.NativeAddress)
		chtest.Must(t, err)
		return s
	}
	reader, writer, producer := as(chtest.Reader), as(chtest.Writer), as(chtest.Account{User: "any", Password: "secret"})
	refused(t, reader.insert("t", 1), proto.ErrAccessDenied, "")
	refused(t, reader.exec("INSERT INTO t VALUES (1)"), proto.ErrAccessDenied, "")
	equal(t, "the user on the server", reader.text("SELECT currentUser()"), "reader")
	chtest.Must(t, writer.insert("t", 2))
	refused(t, writer.exec("DROP TABLE other"), proto.ErrQueryIsProhibited, "")
	chtest.Must(t, producer.insert("t", 3))
	refused(t, producer.insert("other", 4), proto.ErrAccessDenied, "may not insert")
	refused(t, producer.exec("SELECT 1"), proto.ErrAccessDenied, "only INSERT")
	producer.run("SET format_csv_delimiter = ';'", "USE "+r.db.Name)
	equal(t, "rows", reader.text("SELECT toString(arraySort(groupArray(id))) FROM t"), "[2,3]")
}

func TestSETAndUSEAreHonouredAndKeepDurability(t *testing.T) {
	r := newRig(t, "")
	other := chtest.NewDatabase(t)
	r.db.Create("t", "id UInt64, at DateTime")
	other.Create("t", "id UInt64, at DateTime")
	s := r.dial()
	s.run("USE "+other.Name, "SET session_timezone = 'Asia/Tokyo', param_n = 1", "INSERT INTO t VALUES ({n:UInt64}, '1970-01-02 09:00:00')")
	refused(t, s.exec("USE nope"), proto.ErrUnknownDatabase, "")
	refused(t, s.exec("SET nope = 1"), proto.ErrUnknownSetting, "")

	r.down()
	s.run("SET format_csv_delimiter = '|'", "INSERT INTO t FORMAT CSV 2|1970-01-02 09:00:00")
	chtest.Must(t, s.insert("t", 3))
	r.up()
	// The new connection to the server has the session, with what was set in the outage.
	equal(t, "the session", s.text("SELECT concat(currentDatabase(), timezone(), getSetting('format_csv_delimiter'), {n:String})"), other.Name+"Asia/Tokyo|1")
	r.Flush()
	equal(t, "rows", other.SQL("SELECT groupArray((id, toUInt32(at))) FROM (FROM t SELECT * ORDER BY id)"), "[(1,86400),(2,86400),(3,0)]")
	equal(t, "queued", r.counts().Queued, 3)

	// Only the inserts that mean a temporary table are left to the server.
	s.run("USE "+r.db.Name, "CREATE TEMPORARY TABLE t (id UInt64)")
	chtest.Must(t, s.insert("t", 4))
	chtest.Must(t, s.insert(r.db.Name+".t", 5))
	equal(t, "temporary rows", s.text("SELECT toString(groupArray(id)) FROM t"), "[4]")
	s.run("DROP TABLE t")
	chtest.Must(t, s.insert("t", 6))
	equal(t, "queued", r.counts().Queued, 5)
	s.run("CREATE TEMPORARY TABLE t (id UInt64)")
	r.down()
	r.up()
	refused(t, s.insert("t", 7), proto.ErrNetworkError, "temporary tables")
}
