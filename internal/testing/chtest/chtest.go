// Package chtest gives tests a real ClickHouse, a faulty link to it, and the built proxy.
//
//	db := chtest.NewDatabase(t)                  // on the test binary's one server
//	table := db.Create("t", "id UInt64")         // "<database>.t", with a deduplication window
//	link := chtest.NewLink(t, db.URL)
//	proxy := chtest.StartProxy(t, chtest.ProxyOptions{ClickHouse: link.URL})
//	link.Next(chtest.Fate{LoseReply: true})
//	proxy.Insert(table, "JSONEachRow", `{"id":1}`).MustOK(t)
//	proxy.Flush()
//	db.SQL("SELECT count() FROM t")              // "1"
//
// A missing ClickHouse fails the test. CLICKHOUSE_URL replaces the shared server, never a private
// one. No TestMain is needed: every process and file goes when the test binary ends, however it
// ends. Parallel tests may use everything here. Helpers that fail the test must be called from its
// goroutine; Do and Insert never fail it, so any goroutine may call them.
package chtest

import (
	"testing"
	"time"
)

// waitLimit is generous, since it is spent only by a test that is about to fail.
const waitLimit = 90 * time.Second

// Eventually polls until done reports true, and fails the test if it never does.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(waitLimit); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting: %s", what)
		}
	}
}

// Must ends the test at an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
