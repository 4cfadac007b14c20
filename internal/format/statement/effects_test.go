package statement

import (
	"slices"
	"strings"
	"testing"
)

// summary gives the order, the targets after "!", the sources, and "*" or "!*" where those are unknown.
// A name that need not exist ends in "?".
func summary(e Effects) string {
	words := []string{[]string{"independent", "reads", "mends", "changes"}[e.Order]}
	if e.Order == Independent {
		return words[0]
	}
	add := func(on bool, word string) {
		if on && !slices.Contains(words, word) {
			words = append(words, word)
		}
	}
	for i, n := range slices.Concat(e.Targets, e.Sources) {
		word := strings.TrimPrefix(n.Database+"."+n.Table, ".")
		if n.AnyDatabase {
			word = "*." + word
		}
		if i < len(e.Targets) {
			word = "!" + word
		} else if n.Optional {
			word += "?"
		}
		add(n.Table+n.Database != "", word)
	}
	add(e.UnknownTargets, "!*")
	add(e.UnknownSources, "*")
	add(e.ForgetsTokens, "forgets")
	add(e.Moves != nil, "moves")
	add(e.NoWait, "declines")
	return strings.Join(words, " ")
}

func someParameters(name string) (string, bool) {
	value, ok := map[string]string{"db": "d", "table": "t", "dict": "d.dict"}[name]
	return value, ok
}

var surveys = map[string]string{
	"SELECT version(), timezone()":       "independent",
	"DESCRIBE TABLE t":                   "independent",
	"DESC (SELECT * FROM t)":             "independent",
	"SELECT a, b FROM t WHERE 1=0":       "independent",
	"SHOW CREATE TABLE t":                "independent",
	"GRANT INSERT ON t TO u":             "independent",
	"CREATE TABLE IF NOT EXISTS x AS t":  "independent",
	"CREATE VIEW v AS SELECT * FROM t":   "independent",
	"CREATE FUNCTION f AS x -> x":        "independent",
	"DROP TEMPORARY TABLE t":             "independent",
	"SELECT 1 FROM t LIMIT 1":            "reads t",
	"select * from `a b`.\"c\"\"d\"":     `reads a b.c"d`,
	"FROM t SELECT a, b":                 "reads t",
	"(SELECT 1 FROM t) UNION ALL FROM u": "reads t u",
	"SELECT t, 'FROM t' FROM /* t */ u AS t WHERE t.t = 1 ORDER BY a, t -- FROM t":  "reads u",
	"SELECT * FROM a x, b JOIN d.c ON x.i = c.i, (SELECT 1, 2 FROM e), f":           "reads a b d.c e f",
	"SELECT * FROM select, order AS where, t":                                       "reads select order t",
	"SELECT extract(DAY FROM ts), a IS DISTINCT FROM b FROM t ARRAY JOIN list":      "reads t",
	"WITH c AS (SELECT * FROM t) SELECT * FROM c":                                   "reads t c?",
	"SELECT 1 IN a, 1 NOT IN (b), 1 GLOBAL IN ((d.c)), notIn(1, e), 1 IN (1, NULL)": "reads a b d.c e",
	"SELECT 1 IN (SELECT x FROM t), 1 IN tuple(1, 2), 1 IN [1, 2], 1 IN ('a')":      "reads t",
	"SELECT * FROM {db:Identifier}.{table:Identifier} WHERE a IN {x:Array(UInt8)}":  "reads d.t",
	"SELECT * FROM {fromSession:Identifier}":                                        "reads *",
	"SELECT dictGet('d.x', 'a', 1), dictHas(y, 1), joinGet({dict:String}, 'a', 1)":  "reads d.x y d.dict",
	"SELECT dictGet(concat('d', 'x'), 'a', 1)":                                      "reads *",
	"SELECT * FROM numbers(3), view(SELECT * FROM t), dictionary('x'), v(a = 1)":    "reads t x v",
	"SELECT * FROM merge('^t'), merge(d, 'u'), merge(REGEXP('d'), 'v')":             "reads (?:^t)? d.(?:u)? *.(?:v)?",
	"SELECT * FROM remote('h', d.t), cluster(c, 'd', u), remote('h', 'd.v', 'me')":  "reads d.t? d.u? d.v?",
	"SELECT * FROM cluster(c, currentDatabase(), t)":                                "reads *.t?",
	"SELECT * FROM remote('h', 'd', lower('T'))":                                    "reads *",
	"SELECT * FROM eval('SELECT 1')":                                                "reads eval",
	"SELECT $x$ ' $x$ FROM t":                                                       "reads *",
	"SELECT * FROM “t”":                                                             "reads *",
	"SELECT * FROM 1e":                                                              "reads *",
	"SELECT * FROM t SETTINGS additional_result_filter = 'a IN u'":                  "reads t *",
	"SELECT a, fill FROM t ORDER BY a WITH FILL FROM b":                             "reads t",
	"SELECT a IS NOT DISTINCT FROM b, distinct FROM t":                              "reads t",
	"SELECT a AS from FROM t":                                                       "reads FROM *",
	"SELECT a, in FROM t":                                                           "reads FROM *",
	"EXISTS (SELECT * FROM t)":                                                      "reads t",
	"SELECT * FROM loop(d, t), loop(u)":                                             "reads d.t? *.u?",
	"WITH 'd.x' AS name SELECT dictGet(name, 'a', 1)":                               "reads *",
	"WITH 1 AS id SELECT dictGet(x, 'a', id)":                                       "reads x",
	"WITH 'd' AS name SELECT * FROM merge(name, 't')":                               "reads *",
	"SELECT * FROM format(Values, '((SELECT 1 FROM t))')":                           "reads *",
	"EXPLAIN ESTIMATE SELECT * FROM t":                                              "reads t",
	"CHECK TABLE t":                                                                 "reads t",
	"SELECT * FROM t /* chproxy_wait=0 */":                                          "reads t declines",
	"-- chproxy_wait = 0\nSELECT * FROM t":                                          "reads t declines",
	"SELECT '/* chproxy_wait=0 */' FROM t /* not chproxy_wait=0 */":                 "reads t",

	"INSERT INTO u SELECT * FROM t":                                 "changes !u t",
	"WITH 1 AS x INSERT INTO u SELECT x FROM t":                     "changes !u t",
	"INSERT INTO u FORMAT CSV\nFROM t,'":                            "changes !u",
	"INSERT INTO u VALUES ((SELECT 1 FROM t), 'FROM v')":            "changes !u t",
	"INSERT INTO u SELECT * FROM input('a String') FORMAT CSV\n'é":  "changes !u",
	"INSERT INTO FUNCTION remote('h', d.u) SELECT * FROM t":         "changes !d.u d.u? t",
	"DELETE FROM t WHERE a IN (SELECT a FROM u)":                    "changes !t u",
	"UPDATE t SET a = 1 WHERE 1":                                    "changes !t",
	"TRUNCATE t":                                                    "changes !t forgets",
	"TRUNCATE TABLE IF EXISTS d.t ON CLUSTER c":                     "changes !d.t forgets",
	"TRUNCATE ALL TABLES FROM IF EXISTS d":                          "changes !ALL !d. forgets",
	"TRUNCATE “t”":                                                  "changes !* * forgets",
	"DROP TABLE IF EXISTS a, d.b SYNC":                              "changes !a !d.b forgets",
	"DROP DATABASE {db:Identifier}":                                 "changes !d. forgets",
	"DETACH TABLE t":                                                "changes !t",
	"RENAME TABLE a TO b, c TO a":                                   "changes !a !b !c forgets moves",
	"RENAME TABLE IF EXISTS a TO b":                                 "changes !a !b forgets",
	"RENAME DATABASE a TO b":                                        "changes !a. !b. forgets",
	"EXCHANGE TABLES a AND d.b":                                     "changes !a !d.b forgets moves",
	"CREATE OR REPLACE TABLE t (a UInt8) ENGINE = Log":              "changes !t forgets",
	"CREATE TABLE x ENGINE = Log AS SELECT * FROM t":                "changes !x t",
	"CREATE TEMPORARY TABLE x AS (SELECT * FROM t)":                 "changes t",
	"CREATE TABLE x CLONE AS t":                                     "changes !x t",
	"CREATE MATERIALIZED VIEW v TO u AS SELECT * FROM t":            "changes !v !u t",
	"ALTER TABLE t DROP PARTITION 1":                                "changes !t forgets",
	"ALTER TABLE u ATTACH PARTITION 1 FROM t":                       "changes !u t",
	"ALTER TABLE t MOVE PARTITION 1 TO TABLE u":                     "changes !t !u forgets",
	"ALTER TABLE t ON CLUSTER c ADD COLUMN a UInt8, DELETE WHERE 1": "changes !t",
	"ALTER TABLE t (ADD COLUMN a UInt8), (UPDATE a = 1 WHERE 1)":    "changes !t",
	"ALTER TABLE t MODIFY COLUMN a String":                          "changes !t",
	"ALTER TABLE t RENAME COLUMN a TO b":                            "changes !t",
	"OPTIMIZE TABLE t FINAL DEDUPLICATE":                            "changes !t",
	"BACKUP TABLE a, DATABASE d TO File('x')":                       "changes !a !d.",
	"BACKUP ALL TO File('x')":                                       "changes !*",
	"DROP TABLE a PARALLEL WITH DROP TABLE b":                       "changes !a !* * forgets",
	"EXECUTE AS u TRUNCATE t":                                       "changes !* * forgets",

	"ALTER TABLE t MODIFY SETTING a = 1, b = 2":                  "mends !t",
	"ALTER TABLE t DROP CONSTRAINT c, MODIFY COLUMN a DEFAULT 1": "mends !t",
	"DROP FUNCTION f":                        "mends *",
	"CREATE OR REPLACE FUNCTION f AS x -> x": "mends *",
	"OPTIMIZE TABLE t FINAL":                 "mends !t",
	"ATTACH TABLE v":                         "mends !v *",
	"SYSTEM START MERGES":                    "mends *",
	"REVOKE ALL ON *.* FROM u":               "mends u *",
	"CREATE DICTIONARY x (a UInt8) SOURCE(CLICKHOUSE(TABLE t))":     "mends !x *.t",
	"CREATE DICTIONARY x SOURCE(CLICKHOUSE(QUERY 'FROM t SELECT'))": "mends !x t",
}

func TestASurveyFindsTheTablesThatAStatementReadsOrChanges(t *testing.T) {
	for text, want := range surveys {
		if got := summary(Survey([]byte(text), true, someParameters)); got != want {
			t.Errorf("%s\n got %s\nwant %s", text, got, want)
		}
	}
}

func TestWhatWasNotReadMayNameAnyTable(t *testing.T) {
	filler := strings.Repeat(" ", MaxHead)
	for text, want := range map[string]string{
		"SELECT 1" + filler + "FROM t":                       "reads *",
		filler + "TRUNCATE t":                                "changes !* * forgets",
		"ALTER TABLE t RESET SETTING a" + filler + ", DROP…": "changes !t * forgets",
		"INSERT INTO t FORMAT CSV\n" + filler:                "changes !t",
		"SELECT " + strings.Repeat("(", 2*maxNesting):        "reads *",
	} {
		if got := summary(Survey([]byte(text), true, nil)); got != want {
			t.Errorf("%.30s\n got %s\nwant %s", text, got, want)
		}
	}
}

func TestASurveyKeepsFewNames(t *testing.T) {
	names := strings.Repeat("t,", 100*maxNames) + "t"
	reads, drops := Survey([]byte("SELECT 1 FROM "+names), true, nil), Survey([]byte("DROP TABLE "+names), true, nil)
	if len(reads.Sources) > maxNames || !reads.UnknownSources || len(drops.Targets) > maxNames || !drops.UnknownTargets {
		t.Errorf("%s with %d sources; %s with %d targets", summary(reads), len(reads.Sources), summary(drops), len(drops.Targets))
	}
}

func FuzzSurvey(f *testing.F) {
	for text := range surveys {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		whole, start := Survey(text, true, someParameters), Survey(text, false, someParameters)
		if start.Order < whole.Order || whole.ForgetsTokens && !start.ForgetsTokens {
			t.Errorf("%q does more if it ends here (%s) than if it may go on (%s)", text, summary(whole), summary(start))
		}
	})
}
