package httpapi_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

var (
	programSeed = flag.Uint64("program.seed", 1, "the first seed of TestRandomPrograms…")
	programRuns = flag.Uint64("program.runs", 2, "how many programs it runs")
)

const (
	programSteps = 50
	tableShape   = "(id UInt32, s String) ENGINE = MergeTree PARTITION BY id % 2 ORDER BY id " + chtest.Dedup
	// The view's rows depend on what `allowed` holds when they are inserted.
	feedingView = "CREATE MATERIALIZED VIEW IF NOT EXISTS feed TO sink AS SELECT id, s FROM source WHERE id % 3 NOT IN (SELECT id % 3 FROM allowed)"
)

var (
	programTables = []string{"a", "b", "source", "allowed", "sink"}
	programReads  = []string{
		"SELECT * FROM $1 ORDER BY ALL", "SELECT count() FROM `$db`.\"$1\" /* $2 */ WHERE id IN (SELECT id FROM $2)", "SELECT * FROM both ORDER BY ALL",
		"SELECT count() FROM merged", "SELECT count() FROM merge('^(a|sink)$')", "SELECT * FROM latest FINAL ORDER BY ALL",
		"SELECT countIf(dictHas('$db.names', toUInt64(number))) FROM numbers(200)",
		"SELECT name, total_rows > 0 FROM system.tables WHERE database = currentDatabase() AND name = 'latest'",
	}
	// programChanges leave the server's tokens alone, or have it forget all of a table's.
	programChanges = []string{
		"TRUNCATE TABLE $1", "EXCHANGE TABLES a AND b", "RENAME TABLE a TO spare, b TO a, spare TO b", "CREATE OR REPLACE TABLE $k " + tableShape,
		"DROP TABLE $k SYNC; CREATE TABLE $k " + tableShape, "DROP VIEW IF EXISTS feed", feedingView, feedingView,
		"INSERT INTO $1 (id, s) SELECT max(id) + $n, 'copy' FROM $2", "INSERT INTO $1 (id, s) VALUES ($n, toString((SELECT count() FROM $2)))",
		"ALTER TABLE $1 UPDATE s = 'new $n' WHERE id % 3 = 0", "ALTER TABLE $1 ADD COLUMN IF NOT EXISTS x UInt32 DEFAULT id + 1",
		"ALTER TABLE $1 DROP COLUMN IF EXISTS x", "OPTIMIZE TABLE latest FINAL", "DETACH TABLE $k SYNC; ATTACH TABLE $k",
		"DETACH TABLE keep SYNC; INSERT INTO source (id, s) VALUES ($n, 'unseen'); ATTACH TABLE keep",
	}
	// After programDoubts the proxy may forget more tokens than the server, so the program takes new ones.
	programDoubts = []string{
		"DELETE FROM $1 WHERE id % 4 = 1", "ALTER TABLE $1 DELETE WHERE id IN (SELECT id - 1 FROM $2)", "ALTER TABLE $1 DROP PARTITION 0",
		"ALTER TABLE $1 REPLACE PARTITION 1 FROM $2", "ALTER TABLE $1 MOVE PARTITION 0 TO TABLE $2", "ALTER TABLE $1 ATTACH PARTITION 1 FROM $2",
		"CREATE OR REPLACE TABLE a " + tableShape + " AS SELECT id, s FROM $1",
	}
)

// randomProgram returns statements in which $db stands for the database.
func randomProgram(seed uint64) (program []string) {
	for _, table := range programTables {
		program = append(program, "CREATE TABLE "+table+" "+tableShape)
	}
	program = append(program, feedingView, "CREATE VIEW both AS SELECT id FROM a UNION ALL SELECT id FROM sink",
		"CREATE TABLE merged (id UInt32) ENGINE = Merge('$db', '^(b|source)$')",
		"CREATE DICTIONARY names (id UInt64, s String) PRIMARY KEY id SOURCE(CLICKHOUSE(DB '$db' TABLE 'b')) LAYOUT(DIRECT())",
		"CREATE TABLE latest (id UInt32, s String) ENGINE = ReplacingMergeTree ORDER BY id",
		"CREATE MATERIALIZED VIEW keep TO latest AS SELECT 1 AS id, s FROM source")

	dice, tokens := rand.New(rand.NewPCG(seed, 0)), 0
	pick := func(from ...string) string { return from[dice.IntN(len(from))] }
	for n := 1; n <= programSteps; n++ {
		var text string
		switch roll := dice.IntN(20); {
		case roll < 7:
			text = "INSERT INTO $1 (id, s) " + pick("VALUES ($n, 'row $n')", "FORMAT CSV $n,row $n", "VALUES ($n, concat('row ', toString($n)))")
		case roll < 8:
			text = "INSERT INTO latest VALUES (1, 'own $n')"
		case roll < 11:
			id := tokens + dice.IntN(2)
			text = fmt.Sprintf("INSERT INTO $k (id, s) SETTINGS insert_deduplication_token = 'k%d' VALUES (%[1]d, 'keyed')", 100+id)
		case roll < 14:
			text = pick(programReads...)
		case roll < 18:
			text = pick(programChanges...)
		default:
			text, tokens = pick(programDoubts...), tokens+2
		}
		names := strings.NewReplacer("$1", pick(programTables...), "$2", pick(programTables...), "$k", pick("a", "b"), "$n", fmt.Sprint(n))
		program = append(program, strings.Split(names.Replace(text), "; ")...)
	}
	return program
}

func TestRandomProgramsGetTheSameRepliesAndTablesAsDirectly(t *testing.T) {
	r := newRig(t, patient)
	for seed := *programSeed; seed < *programSeed+*programRuns; seed++ {
		direct, proxied := r.db.NewDatabase(), r.db.NewDatabase()
		program := randomProgram(seed)
		run := func(do func(chtest.Request) chtest.Reply, db *chtest.Database, text string) string {
			reply := do(chtest.Request{Params: chtest.Params("database", db.Name, "mutations_sync", "1"), Body: strings.ReplaceAll(text, "$db", db.Name)})
			if !reply.OK() {
				return fmt.Sprint("code ", reply.Code())
			}
			return reply.Text()
		}
		refusals := 0
		for i, text := range program {
			got, want := run(r.Do, proxied, text), run(direct.Do, direct, text)
			if got != want {
				t.Fatalf("seed %d:\n%s\n got %q\nwant %q", seed, strings.Join(program[:i+1], "\n"), got, want)
			} else if strings.HasPrefix(want, "code ") {
				refusals++
			}
		}
		if refusals > programSteps/5 {
			t.Errorf("seed %d: the server refuses %d statements, so the program shows little", seed, refusals)
		}
		r.Flush()
		for _, table := range append([]string{"latest FINAL"}, programTables...) {
			query := "SELECT * FROM " + table + " ORDER BY ALL FORMAT Values"
			if got, want := proxied.SQL(query), direct.SQL(query); got != want {
				t.Fatalf("seed %d:\n%s\n%s has %s\nwant %s", seed, strings.Join(program, "\n"), table, got, want)
			}
		}
		direct.SQL("DROP DATABASE " + direct.Name)
		proxied.SQL("DROP DATABASE " + proxied.Name)
	}
}
