package statement

import (
	"reflect"
	"strings"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

func parameters(name string) (string, bool) {
	value, ok := map[string]string{"db": "my db", "t": "a.b", "n": "5", "empty": "", "long": strings.Repeat("x", 1000)}[name]
	return value, ok
}

// inserts are heads, each with the data that follows it.
var inserts = []struct {
	head, data string
	want       Statement
}{
	{"/* c */ insert into t values ", "(1,'x FORMAT CSV'),(2,'it''s ),( VALUES');", Statement{Table: "t", Format: "Values"}},
	{"INSERT INTO `a.b (old)`(`size, kg`,\"n\") VALUES", "(5,6)", Statement{Table: "a.b (old)", Columns: []string{"size, kg", "n"}, Format: "Values"}},
	{"INSERT INTO TABLE db . table (values, n.x, ) FORMAT CSV\n", "", Statement{Database: "db", Table: "table", Columns: []string{"values", "n.x"}, Format: "CSV"}},
	{"INSERT INTO `a``b\\`\\x41\\n`.\"é\"\"\" FORMAT tsv", "", Statement{Database: "a`b`A\n", Table: `é"`, Format: "tsv"}},
	{"INSERT INTO {db:Identifier}.{ t : Identifier } FORMAT JSONEachRow", "{}", Statement{Database: "my db", Table: "a.b", Format: "JSONEachRow"}},
	{"INSERT INTO t VALUES ;\n", "", Statement{Table: "t", Format: "Values"}},
	{"INSERT INTO 2024_logs \n FORMAT RowBinary \n", "\n\x00", Statement{Table: "2024_logs", Format: "RowBinary"}},
	{
		"INSERT INTO t SETTINGS a=1, b='it''s', c=true, d=-2, e=0.5, f, g={n:UInt64}, a=+2 FORMAT CSV ", "1",
		Statement{Table: "t", Format: "CSV", Settings: map[string]string{"a": "2", "b": "it's", "c": "1", "d": "-2", "e": "0.5", "f": "1", "g": "5"}},
	},
}

var kinds = map[Kind][]string{
	Metadata: {
		"SELECT 1", "select 1;", "SELECT 1 FORMAT TabSeparated", "SELECT 1 AS check\n FORMAT Native",
		"SELECT version(), timezone()",
		"SELECT name, value, readonly as readonly FROM system.settings LIMIT 10000\n FORMAT Native",
		"SELECT name, value, readonly FROM system.settings LIMIT 10000",
		"SELECT displayName(), version(), revision(), serverTimezone(), toUInt8(getSetting('readonly'))",
		"SELECT currentUser() AS user, timezone() AS timezone, version() AS version LIMIT 1",
		"DESCRIBE TABLE `t`\n FORMAT Native", `DESC TABLE "db"."t"`, "DESCRIBE TABLE t FORMAT TSKV", "EXISTS TABLE t",
		"describe t SETTINGS describe_include_subcolumns=0", `SELECT 1 FROM "t" LIMIT 1`,
		"SELECT `a`,`n.x` FROM db.t WHERE 1=0", "SELECT * FROM t WHERE 1 = 0", "SELECT * FROM t LIMIT 0",
		"SELECT name, type FROM system.columns WHERE database = {db:String} AND table = 't' AND default_kind NOT IN ('ALIAS') ORDER BY position FORMAT JSONEachRow",
	},
	Read: {
		"SELECT * FROM t", "SELECT a FROM t LIMIT 1", "SELECT count() FROM t", "SELECT now()", "SELECT now",
		"SELECT (SELECT a FROM t)", "SELECT 1 IN t", "SELECT 1 FROM t WHERE a = 1 LIMIT 1", "SELECT a FROM t WHERE 1=0 OR 1",
		"SELECT a FROM t WHERE 1", "SELECT a FROM t WHERE 0 = 0", "SELECT a FROM t WHERE 0 = 1 = 0", "SELECT a FROM t LIMIT 0, 5",
		"SELECT 1 UNION ALL SELECT a FROM t", "SELECT name FROM system.settings WHERE name IN (t)",
		"SELECT name FROM system.settings, t", "SELECT dictGet('d', 'a', 1)", "SELECT 1 FROM numbers(1) LIMIT 1",
		"DESCRIBE file('x')", "DESCRIBE (SELECT 1)", "SHOW TABLES", "(SELECT 1)", "SELECT 1; DROP TABLE t",
		"SELECT " + strings.Repeat("toString(", 100) + "1" + strings.Repeat(")", 100),
	},
	DDL: {
		"ALTER TABLE t ADD COLUMN a Int8", "drop table t", "CREATE TABLE t (a Int8)", "EXCHANGE TABLES a AND b",
		"CREATE OR REPLACE TABLE IF NOT EXISTS t", "CREATE TEMPORARY TABLE IF NOT EXISTS t (a Int8)", "CREATE USER IF NOT EXISTS u",
	},
	CreateIfNotExists: {"CREATE DATABASE IF NOT EXISTS d", "\ncreate table if not exists t (a Int8)", "CREATE MATERIALIZED VIEW IF NOT EXISTS v"},
	Use:               {"USE d", "/**/use`d`"},
	Set:               {"SET max_threads = 1"},
	Other: {
		"", "-- nothing", "/* open", "SYSTEM FLUSH LOGS", "WITH 1 AS x INSERT INTO t VALUES (1)", "INSERTINTO t VALUES (1)",
		"INSERT INTO t SELECT 1 FORMAT CSV", "INSERT INTO t (SELECT 1)", "INSERT INTO t (a) SELECT * FROM input('a Int8') FORMAT CSV",
		"INSERT INTO FUNCTION null('a Int8') VALUES (1)", "INSERT INTO TABLE function (a) VALUES (1)",
		"INSERT INTO t FROM INFILE 'x' FORMAT CSV", "INSERT INTO t (* EXCEPT a) VALUES (1)", "INSERT INTO t (COLUMNS('a')) VALUES (1)",
		"INSERT INTO t (t.a) VALUES (1)", "INSERT INTO t () VALUES (1)", "INSERT INTO a.b.c VALUES (1)", "INSERT INTO `` VALUES (1)",
		"INSERT INTO t FORMAT JSONEachRow;", "INSERT INTO t VALUES; (1)", "INSERT INTO t", "INSERT INTO t FORMAT",
		"INSERT INTO {unset:Identifier} VALUES (1)", "INSERT INTO {empty:Identifier} VALUES (1)", "INSERT INTO {t:String} VALUES (1)",
		"INSERT INTO t SETTINGS a=DEFAULT VALUES (1)", "INSERT INTO t SETTINGS a=1e3 VALUES (1)", "INSERT INTO t SETTINGS param_x=1 VALUES (1)",
		"INSERT INTO t SETTINGS a={long:String} VALUES (1)",
	},
}

// parseEveryPrefix checks that no beginning of text gets another answer than the whole.
func parseEveryPrefix(t *testing.T, text string) Statement {
	t.Helper()
	whole, ok := Parse([]byte(text), true, parameters)
	if !ok || whole.Data > len(text) {
		t.Fatalf("%q: %+v, %v", text, whole, ok)
	}
	for n := range min(len(text), 2000) + 1 {
		if got, ok := Parse([]byte(text[:n]), false, parameters); ok && !reflect.DeepEqual(got, whole) {
			t.Fatalf("%q gives %+v, but its start %q gives %+v", text, whole, text[:n], got)
		}
	}
	return whole
}

func TestInsertHeadsAreTakenApart(t *testing.T) {
	for _, c := range inserts {
		c.want.Kind, c.want.Data = Insert, len(c.head)
		if got := parseEveryPrefix(t, c.head+c.data); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%q: got %+v, want %+v", c.head, got, c.want)
		}
	}
}

func TestQueriesAreSortedByKind(t *testing.T) {
	for want, texts := range kinds {
		for _, text := range texts {
			got := parseEveryPrefix(t, text)
			if got.Kind != want || got.Temporary != strings.Contains(text, "TEMPORARY") {
				t.Errorf("%q: got %+v, want kind %d", text, got, want)
			}
		}
	}
}

func TestAnInsertIsKnownFromItsFirstByteOfData(t *testing.T) {
	for _, text := range []string{"INSERT INTO t FORMAT TSV\n", "INSERT INTO t FORMAT TSV a", "INSERT INTO t VALUES ("} {
		if got, ok := Parse([]byte(text), false, nil); !ok || got.Kind != Insert {
			t.Errorf("%q: got %+v, %v", text, got, ok)
		}
	}
}

func TestAHeadPastTheLimitIsLeftToTheServer(t *testing.T) {
	pad := strings.Repeat(" ", MaxHead)
	for text, want := range map[string]Kind{
		"INSERT INTO t" + pad + "VALUES (1)": Other,
		"INSERT INTO t FORMAT TSV\n" + pad:   Insert,
		"SELECT 1" + pad + "FROM t":          Read,
	} {
		if got, ok := Parse([]byte(text), false, nil); !ok || got.Kind != want {
			t.Errorf("%.30q: got %+v, %v, want kind %d", text, got, ok, want)
		}
	}
}

func TestDataStartsWhereTheServerSaysItDoes(t *testing.T) {
	db := chtest.NewDatabase(t)
	db.SQL("CREATE TABLE t (s String) ENGINE = Memory")
	for _, head := range []string{"insert into t format ", "\ufeff// a\n# b\n#!c\n-- d\n/* /* e */ */INSERT\u00a0INTO`t`(s,)FORMAT/**/"} {
		for _, rest := range []string{
			"RawBLOB \t\f\r\na", "RawBLOB\r\ra", "RawBLOB\va", "RawBLOB ;", "RawBLOB /*x*/\na", "`RawBLOB`\n\na", "RawBLOB'a",
			"RawBLOB\u00a0a", "RawBLOB SETTINGS a=1\nb", "RawBLOB\n select 1", "RawBLOB\n\r\na", "RawBLOB\x00",
		} {
			db.SQL("TRUNCATE TABLE t")
			db.Do(chtest.Request{Params: chtest.Params("async_insert", "0"), Body: head + rest}).MustOK(t)
			got := parseEveryPrefix(t, head+rest)
			if want := db.SQL("SELECT s FROM t FORMAT RawBLOB"); got.Kind != Insert || (head + rest)[got.Data:] != want {
				t.Errorf("%q: got %+v, but the server's data is %q", head+rest, got, want)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, c := range inserts {
		f.Add(c.head + c.data)
	}
	for _, texts := range kinds {
		for _, text := range texts {
			f.Add(text)
		}
	}
	f.Fuzz(func(t *testing.T, text string) {
		if got := parseEveryPrefix(t, text[:min(len(text), 300)]); got.Kind == Insert && (got.Table == "" || got.Format == "") {
			t.Fatalf("an incomplete INSERT: %+v", got)
		}
		if _, err := HarmlessValues(strings.NewReader(text)); err != nil {
			t.Fatal(err)
		}
		if q, ok := ParseInquiry([]byte(text), nil); ok && q.Table == "" && len(q.Terms) == 0 {
			t.Fatalf("an inquiry about nothing: %+v", q)
		}
	})
}

func BenchmarkParse(b *testing.B) {
	text := []byte("INSERT INTO db.events FORMAT JSONEachRow\n{\"id\":1}")
	b.ReportAllocs()
	for b.Loop() {
		Parse(text, true, nil)
	}
}
