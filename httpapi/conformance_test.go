package httpapi_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// sample is one request of the cases that the parsers are held to.
type sample struct {
	Name, Tier, Columns, Query, Body string
	Binary                           []byte `json:"body_b64"`
	Params                           map[string]string
}

func (s sample) request(table string) chtest.Request {
	params := chtest.Params()
	for name, value := range s.Params {
		params.Set(name, value)
	}
	if s.Query != "" {
		params.Set("query", strings.ReplaceAll(s.Query, "{table}", table))
	}
	return chtest.Request{Params: params, Body: strings.ReplaceAll(s.Body+string(s.Binary), "{table}", table)}
}

func readSamples(t *testing.T) (samples []sample) {
	t.Helper()
	text, err := os.ReadFile("../internal/format/testdata/cases.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	for line := range bytes.Lines(text) {
		var s sample
		if err := json.Unmarshal(line, &s); err != nil {
			t.Fatal(err)
		}
		samples = append(samples, s)
	}
	return samples
}

// Each case goes straight to the server, through the proxy, and through the proxy in an outage.
// The rows must always be the same, and so must acceptance or refusal while the server is up.
func TestTheProxyLeavesTheRowsOfADirectInsert(t *testing.T) {
	r, samples := newRig(t, ""), readSamples(t)
	each := func(step func(n int, s sample)) {
		var group errgroup.Group
		group.SetLimit(8)
		for n, s := range samples {
			group.Go(func() error { step(n, s); return nil })
		}
		_ = group.Wait()
	}
	sql := func(format string, args ...any) string {
		reply := r.db.Do(chtest.Request{Body: fmt.Sprintf(format, args...)})
		if !reply.OK() {
			t.Errorf("%s: %s", fmt.Sprintf(format, args...), reply)
		}
		return reply.Text()
	}
	rows := func(table string, n, copies int) string {
		return sql("SELECT hex(formatRow('RowBinary', *)) AS r, count() * %d FROM %s%d GROUP BY r ORDER BY r "+
			"SETTINGS asterisk_include_materialized_columns = 1", copies, table, n)
	}

	direct := make([]chtest.Reply, len(samples))
	each(func(n int, s sample) {
		sql("CREATE TABLE d%d (%s) ENGINE = Memory", n, s.Columns)
		sql("CREATE TABLE p%d (%s) ENGINE = Memory", n, s.Columns)
		direct[n] = r.db.Do(s.request(fmt.Sprint("d", n)))
		if got := r.Do(s.request(fmt.Sprint("p", n))); got.OK() != direct[n].OK() || got.Status == 0 {
			t.Errorf("%s: the server says %s, the proxy %s", s.Name, direct[n], got)
		}
	})
	r.Flush()

	r.link.Down()
	offline := make([]chtest.Reply, len(samples))
	each(func(n int, s sample) { offline[n] = r.Do(s.request(fmt.Sprint("p", n))) })
	r.link.Up()
	r.Flush()

	each(func(n int, s sample) {
		if want, got := rows("d", n, 2), rows("p", n, 1); got != want || direct[n].OK() && !offline[n].OK() {
			t.Errorf("%s: in the outage %s\n got %s\nwant %s", s.Name, offline[n], got, want)
		}
	})
	var good, transcoded, bad, caught float64
	for n, s := range samples {
		switch {
		case s.Tier != "core":
		case direct[n].OK():
			if good++; offline[n].Header.Get("X-Chproxy-Path") != "verbatim" {
				transcoded++
			}
		default:
			if bad++; !offline[n].OK() {
				caught++
			}
		}
	}
	if good == 0 || transcoded < 0.9*good || caught < 0.95*bad {
		t.Errorf("in the outage, %v of %v good cases were transcoded and %v of %v bad ones refused", transcoded, good, caught, bad)
	}
}
