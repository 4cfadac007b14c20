package main

import (
	"fmt"
	"math/rand/v2"
	"net/url"
	"strings"
)

const logColumns = "ts DateTime64(3), request_id UUID, service LowCardinality(String), method LowCardinality(String), " +
	"path String, status UInt16, bytes UInt64, latency Float64, ip IPv4, agent String, tags Array(String)"

// shape is a table's columns, and the rows that are sent for it.
type shape struct {
	name, columns, format string
	writeRow              func(body *strings.Builder, dice *rand.Rand, n int)
}

// webLogs have about 330 bytes a row.
var webLogs = shape{"web logs", logColumns, "JSONEachRow", writeWebLog}

// bodies returns requests' worth of rows, the same in every run. There are enough that no two
// neighbours in the log are alike, which would flatter compression.
func (s shape) bodies(rows, atLeast int) []string {
	dice := rand.New(rand.NewPCG(uint64(rows), 0))
	all := make([]string, max(20_000/rows, 4, atLeast))
	for i := range all {
		var body strings.Builder
		for n := range rows {
			s.writeRow(&body, dice, i*rows+n)
		}
		all[i] = body.String()
	}
	return all
}

func writeWebLog(body *strings.Builder, dice *rand.Rand, n int) {
	pick := func(from ...string) string { return from[dice.IntN(len(from))] }
	id := fmt.Sprintf("%016x%016x", dice.Uint64(), dice.Uint64())
	status := "200"
	if dice.IntN(11) < 2 {
		status = pick("404", "500")
	}
	fmt.Fprintf(body, `{"ts":"2026-05-17 10:%02d:%02d.%03d","request_id":"%s-%s-%s-%s-%s",`,
		n/60000%60, n/1000%60, n%1000, id[:8], id[8:12], id[12:16], id[16:20], id[20:])
	fmt.Fprintf(body, `"service":"service-%d","method":"%s","path":"/api/v2/%s/%d","status":%s,"bytes":%d,"latency":%.5f,`,
		dice.IntN(20), pick("GET", "GET", "GET", "POST", "PUT"), pick("orders", "users", "carts", "search"), dice.IntN(1e6),
		status, dice.IntN(1e5), dice.ExpFloat64()/20)
	fmt.Fprintf(body, `"ip":"198.51.%d.%d","agent":"Mozilla/5.0 (X11; Linux x86_64) Gecko/20100101 Firefox/%d.0","tags":["%s","%s"]}`+"\n",
		dice.IntN(256), dice.IntN(256), 120+dice.IntN(20), pick("eu", "us"), pick("canary", "mobile", "beta"))
}

// The ways to ask for an insert.
const (
	synchronous  = "async_insert=0"
	asynchronous = "async_insert=1&wait_for_async_insert=1"
)

func (s shape) insertPath(table, settings string) string {
	return "/?" + settings + "&query=" + url.PathEscape("INSERT INTO "+table+" FORMAT "+s.format)
}
