package answers

import (
	"bytes"
	"os"
	"strconv"
	"testing"
)

func TestStatementsThatCanSpellAPasswordAreRecognised(t *testing.T) {
	for statement, want := range map[string]bool{
		"CREATE TABLE IF NOT EXISTS crypto (password_age UInt8) ENGINE = Log":                   false,
		"CREATE TABLE IF NOT EXISTS t (`engine` UInt8 COMMENT 'as number (1-24)') ENGINE = Log": false,
		"CREATE TABLE IF NOT EXISTS `it's` (a UInt8) ENGINE = MySQL('h', 'p')":                  true,
		"CREATE DATABASE IF NOT EXISTS otel":                                                    false,
		"CREATE TABLE IF NOT EXISTS t (a UInt8 CODEC(ZSTD(1))) ENGINE = MergeTree() ORDER BY a": false,
		"CREATE MATERIALIZED VIEW IF NOT EXISTS v TO t AS SELECT min(a) AS a FROM u":            false,

		"CREATE TABLE IF NOT EXISTS t (a UInt8) ENGINE = MySQL('h', 'p')":               true,
		"CREATE TABLE IF NOT EXISTS t (a UInt8) engine /* */ S3('h', 'p')":              true,
		"CREATE TABLE IF NOT EXISTS t AS remote('h', db.t, 'u', 'p')":                   true,
		"CREATE TABLE IF NOT EXISTS t # it's\nENGINE = MySQL(h, 'pw')":                  true,
		"CREATE TABLE IF NOT EXISTS t (s String DEFAULT $$'$$) ENGINE = MySQL(h, 'pw')": true,
		"CREATE DICTIONARY IF NOT EXISTS d (a UInt8) PRIMARY KEY a":                     true,
		"CREATE TABLE IF NOT EXISTS t ENGINE = Memory AS SELECT * FROM s3()":            true,
	} {
		if got := MayHoldSecret([]byte(statement)); got != want {
			t.Errorf("MayHoldSecret(%q) = %v", statement, got)
		}
	}
}

func open(t *testing.T, dir string) *Store {
	t.Helper()
	s, err := Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func put(t *testing.T, s *Store, key Key, body []byte) os.FileInfo {
	t.Helper()
	if err := s.Put(key, Answer{Header: map[string]string{"Content-Type": "text/plain"}, Body: body}); err != nil {
		t.Fatal(err)
	}
	info, err := os.Stat(s.path(key, ""))
	if err != nil {
		t.Fatal(err)
	}
	return info
}

func TestAnAnswerSurvivesARestartAndIsWrittenOnlyWhenItChanges(t *testing.T) {
	dir, key := t.TempDir(), NewKey("login", "SELECT 1")
	first := put(t, open(t, dir), key, []byte("1\n"))

	s := open(t, dir)
	if !os.SameFile(first, put(t, s, key, []byte("1\n"))) {
		t.Error("an unchanged answer was rewritten")
	}
	put(t, s, key, []byte("2\n"))
	got, ok := open(t, dir).Get(key)
	if !ok || string(got.Body) != "2\n" || got.Header["Content-Type"] != "text/plain" {
		t.Errorf("got %+v, %v", got, ok)
	}
	if _, ok := s.Get(NewKey("another login", "SELECT 1")); ok {
		t.Error("one login got another's answer")
	}
	s.Forget(key)
	if _, ok := open(t, dir).Get(key); ok {
		t.Error("a forgotten answer came back")
	}
}

func TestADamagedAnswerIsNotReplayed(t *testing.T) {
	dir, key := t.TempDir(), NewKey("login", "SELECT 1")
	s := open(t, dir)
	for _, size := range []int64{0, 10, 40, 62} {
		put(t, s, key, []byte("a body\n"))
		if err := os.Truncate(s.path(key, ""), size); err != nil {
			t.Fatal(err)
		}
		if got, ok := s.Get(key); ok {
			t.Errorf("cut to %d bytes, it gave %+v", size, got)
		}
	}
}

func TestTheLeastRecentlyUsedAnswersGiveWay(t *testing.T) {
	s := open(t, t.TempDir())
	key := func(n int) Key { return NewKey("login", strconv.Itoa(n)) }
	body := bytes.Repeat([]byte("x"), MaxBody)
	for n := range maxBytes/MaxBody + 2 {
		put(t, s, key(n), body)
		if n == 10 {
			s.Get(key(0))
		}
	}
	if _, ok := s.Get(key(0)); !ok {
		t.Error("an answer in use was dropped")
	}
	if files, _ := os.ReadDir(s.dir); len(files) != maxBytes/MaxBody-1 {
		t.Errorf("%d files are left", len(files))
	}
}
