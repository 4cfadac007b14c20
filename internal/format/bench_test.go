package format

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"
	"time"
)

var webLogColumns = []string{
	"ts DateTime64(3)", "request_id UUID", "service LowCardinality(String)", "method LowCardinality(String)", "path String",
	"status UInt16", "bytes UInt64", "latency Float32", "ip IPv4", "agent String", "tags Array(String)",
}

var webLogLayouts = map[string]string{
	"JSONEachRow": `{"ts":"%s","request_id":"%s","service":"%s","method":"%s","path":"%s","status":%d,"bytes":%d,` +
		`"latency":%.5f,"ip":"%s","agent":"%s","tags":["%s","%s"]}` + "\n",
	"JSONCompactEachRow": `["%s","%s","%s","%s","%s",%d,%d,%.5f,"%s","%s",["%s","%s"]]` + "\n",
	"CSV":                `%s,%s,%s,%s,%s,%d,%d,%.5f,%s,"%s","['%s','%s']"` + "\n",
	"TSV":                "%s\t%s\t%s\t%s\t%s\t%d\t%d\t%.5f\t%s\t%s\t['%s','%s']\n",
	"Values":             `('%s','%s','%s','%s','%s',%d,%d,%.5f,'%s','%s',['%s','%s']),`,
}

func webLog(t testing.TB, format string, rows int) (*Plan, []byte) {
	plan, err := NewPlan(tableOf(t, webLogColumns...), format, nil, nil, Limits{})
	if err != nil {
		t.Fatal(err)
	}
	d := &dice{Rand: rand.New(rand.NewPCG(1, 1))}
	tag := func() string { return d.pick("eu", "us", "canary", "mobile", "beta") }
	var body []byte
	for n := range rows {
		body = fmt.Appendf(body, webLogLayouts[format],
			time.UnixMilli(1779012000000+int64(n)).UTC().Format("2006-01-02 15:04:05.000"), d.text(&plan.schema.cells[1].Encoder.Type),
			fmt.Sprint("service-", d.IntN(20)), d.pick("GET", "GET", "GET", "POST", "PUT"),
			fmt.Sprint("/api/v2/", d.pick("orders/", "users/", "carts/", "search/"), d.IntN(1e6)), 200, d.IntN(1e5), d.ExpFloat64()/20,
			fmt.Sprint("198.51.", d.IntN(256), ".", d.IntN(256)),
			fmt.Sprint("Mozilla/5.0 (X11; Linux x86_64) Gecko/20100101 Firefox/", 120+d.IntN(20), ".0"), tag(), tag())
	}
	return plan, body
}

func BenchmarkText(b *testing.B) {
	for _, format := range []string{"JSONEachRow", "JSONCompactEachRow", "CSV", "TSV", "Values"} {
		for _, rows := range []int{1, 1000, 10000} {
			b.Run(fmt.Sprint(format, "/", rows), func(b *testing.B) {
				plan, body := webLog(b, format, rows)
				src, now := bytes.NewReader(nil), time.Now()
				b.SetBytes(int64(len(body)))
				b.ReportAllocs()
				for b.Loop() {
					src.Reset(body)
					if result, err := plan.Transcode(io.Discard, src, Request{Time: now}); err != nil || result.Rows != rows {
						b.Fatal(result, err)
					}
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*rows), "ns/row")
			})
		}
	}
}

// BenchmarkHugeRow shows that the time for one row grows with its size alone, however it arrives.
func BenchmarkHugeRow(b *testing.B) {
	plan, err := NewPlan(tableOf(b, "v Array(UInt8)"), "JSONEachRow", nil, nil, Limits{})
	if err != nil {
		b.Fatal(err)
	}
	for _, size := range []int{1e6, 1e7} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			body := `{"v":[` + strings.Repeat("1,", size/2) + "1]}"
			b.SetBytes(int64(len(body)))
			for b.Loop() {
				if _, err := plan.Transcode(io.Discard, iotest.OneByteReader(strings.NewReader(body)), Request{}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkFlexible(b *testing.B) {
	const rows = 1000
	for name, c := range map[string][2]string{
		"JSON":    {"JSON(user.id UInt32)", `{"user":{"id":7},"tag":"a"}`},
		"Variant": {"Variant(Array(UInt64), String, UInt64)", `"text"`},
		"Dynamic": {"Dynamic", "[1,2,3]"},
	} {
		b.Run(name, func(b *testing.B) {
			plan, err := NewPlan(tableOf(b, "v "+c[0]), "JSONEachRow", nil, nil, Limits{})
			if err != nil {
				b.Fatal(err)
			}
			body := strings.Repeat(`{"v":`+c[1]+"}\n", rows)
			b.ReportAllocs()
			for b.Loop() {
				if _, err := plan.Transcode(io.Discard, strings.NewReader(body), Request{}); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*rows), "ns/row")
		})
	}
}
