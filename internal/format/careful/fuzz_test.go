package careful_test

import (
	"strings"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format/careful"
)

// FuzzReader requires whole stored rows, and the same outcome however the chunks fall.
func FuzzReader(f *testing.F) {
	formats := []string{"json", "csv", "tsv"}
	for name, body := range savedFiles {
		for i, format := range formats {
			if formatOf(name).Format == format {
				f.Add(uint8(i), body)
			}
		}
	}
	f.Add(uint8(3), `{"t":"Fri, 17 May 2024 1:20:30.5 PM +02:00","m":{"k":[{"a":1e2,"b":null}]},"j":{"a":[1]},"x":0}`)
	f.Add(uint8(1), "t;m;j\n1715941230123;{'k':[(1.5,NULL)]};{}\n")
	f.Add(uint8(0), `{"y":[{"a":[1,null]},{"a":2}],"w":[1,"12:00:00"]}`)
	f.Add(uint8(1), "y;w\n[1,2.5];['a',[1]]\n")
	schema := table(f, append(orderColumns[:6:6], "t DateTime64(3, 'Europe/Berlin')", "m Map(String, Array(Tuple(a Float32, b Nullable(Int128))))", "j JSON(a UInt8)",
		"y Dynamic", "w Variant(Array(Dynamic), Int8, String, Time)")...)
	f.Fuzz(func(t *testing.T, mode uint8, body string) {
		read(t, schema, careful.Options{Format: formats[mode%3], SkipUnknown: mode%6 >= 3}, body)
	})
}

func BenchmarkReader(b *testing.B) {
	const rows = 1000
	schema := table(b, orderColumns...)
	for name, body := range map[string]string{"json": strings.Repeat(jsonRow1+"\n", rows), "csv": csvHeader + strings.Repeat(csvRow1, rows)} {
		b.Run(name, func(b *testing.B) {
			src, dst := []byte(body), []byte(nil)
			b.SetBytes(int64(len(src)))
			b.ReportAllocs()
			for b.Loop() {
				chunk, err := newReader(b, schema, formatOf(name)).Decode(dst[:0], src, true, time.Time{})
				if dst = chunk.Data; err != nil || chunk.Rows != rows {
					b.Fatal(chunk.Rows, err)
				}
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*rows), "ns/row")
		})
	}
}
