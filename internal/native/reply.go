package native

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/ClickHouse/ch-go/compress"
	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
)

// This file writes the packets that we send in ClickHouse's place.

const exceptionClass = "DB::Exception"

// aroundException matches what HTTP adds to an exception's text, and a native client adds by itself.
var aroundException = regexp.MustCompile(`^Code: \d+\. (?:DB::Exception: )?|\.? \([A-Z][A-Z0-9_]+\)(?: \(version .*\))?$`)

func putException(b *proto.Buffer, e *ingest.Error) {
	text := e.Text
	if e.Name == "" {
		text = aroundException.ReplaceAllString(text, "")
	}
	proto.ServerCodeException.Encode(b)
	(&proto.Exception{Code: e.Code, Name: exceptionClass, Message: exceptionClass + ": " + text}).EncodeAware(b, 0)
}

// column is a column of a block, with its values in Native form.
type column struct {
	name, typ string
	values    proto.Buffer
}

func putBlock(b *proto.Buffer, revision, rows int, columns []column) {
	proto.BlockInfo{BucketNum: -1}.Encode(b)
	b.PutInt(len(columns))
	b.PutInt(rows)
	for _, c := range columns {
		b.PutString(c.name)
		b.PutString(c.typ)
		if proto.FeatureCustomSerialization.In(revision) {
			b.PutBool(false)
		}
		b.PutRaw(c.values.Buf)
	}
}

// LZ4 is the one method that every client reads.
var idleCompressors = sync.Pool{New: func() any { return compress.NewWriter(0, compress.LZ4) }}

// putEmptyData writes what follows the code of a Data packet without rows.
func putEmptyData(b *proto.Buffer, revision int, compressed bool, columns []column) {
	putData(b, compressed, func() { putBlock(b, revision, 0, columns) })
}

// putData writes what follows the code of a Data packet, around the block that write adds to b.
func putData(b *proto.Buffer, compressed bool, write func()) {
	b.PutString("")
	start := len(b.Buf)
	if write(); compressed {
		compressor, _ := idleCompressors.Get().(*compress.Writer)
		defer idleCompressors.Put(compressor)
		_ = compressor.Compress(b.Buf[start:]) // fails only past 4 GiB
		b.Buf = append(b.Buf[:start], compressor.Data...)
	}
}

// headerForm is all that the opening of an insert by blocks depends on.
type headerForm struct {
	header *ingest.Header
	// defaults has the table's defaults sent, for a client that parses text and must fill in omitted fields.
	defaults bool
	// noDictionaries is for a client that cannot write LowCardinality.
	noDictionaries bool
	compressed     bool
}

var tabEscapes = strings.NewReplacer(`\`, `\\`, `'`, `\'`, "\t", `\t`, "\n", `\n`, "\r", `\r`, "\x00", `\0`)

// putHeader tells the client which columns to send.
func putHeader(b *proto.Buffer, revision int, form headerForm) {
	if form.defaults && proto.FeatureColumnDefaultsMetadata.In(revision) {
		text := fmt.Appendf(nil, "columns format version: 1\n%d columns:\n", len(form.header.Table))
		for _, c := range form.header.Table {
			text = fmt.Appendf(text, "%s %s", clickhouse.QuoteName(c.Name), tabEscapes.Replace(chtype.OneLine(c.Type)))
			if c.DefaultKind != "" {
				text = fmt.Appendf(text, "\t%s\t%s", c.DefaultKind, tabEscapes.Replace(c.Expression))
			}
			text = append(text, '\n')
		}
		proto.TableColumns{Second: string(text)}.EncodeAware(b, revision)
	}
	columns := make([]column, len(form.header.Sent))
	for i, c := range form.header.Sent {
		columns[i] = column{name: c.Name, typ: chtype.OneLine(c.Type)}
		if t, err := chtype.Parse(columns[i].typ); err == nil && form.noDictionaries {
			columns[i].typ = withoutDictionaries(t)
		}
	}
	proto.ServerCodeData.Encode(b)
	putEmptyData(b, revision, form.compressed, columns)
}

func withoutDictionaries(t *chtype.Type) string {
	if t.Kind == chtype.LowCardinality {
		return t.Elems[0].Name
	}
	name := t.Name
	for _, elem := range t.Elems {
		name = strings.Replace(name, elem.Name, withoutDictionaries(elem), 1)
	}
	return name
}

// event is a profile event: a count of something that a query did.
type event struct {
	name  string
	count int64
}

// putEvents must follow each block of an insert and its end, since Python's driver waits for it.
func putEvents(b *proto.Buffer, revision int, events ...event) {
	if !eventsInInsert.In(revision) {
		return
	}
	const increment = 1
	c := [...]column{
		{name: "host_name", typ: "String"}, {name: "current_time", typ: "DateTime"}, {name: "thread_id", typ: "UInt64"},
		{name: "type", typ: "Enum8('increment' = 1, 'gauge' = 2)"}, {name: "name", typ: "String"}, {name: "value", typ: "Int64"},
	}
	for _, e := range events {
		c[0].values.PutString(ownName)
		c[1].values.PutUInt32(uint32(time.Now().Unix()))
		c[2].values.PutUInt64(0)
		c[3].values.PutInt8(increment)
		c[4].values.PutString(e.name)
		c[5].values.PutInt64(e.count)
	}
	proto.ServerProfileEvents.Encode(b)
	b.PutString("")
	putBlock(b, revision, len(events), c[:])
}

// putWarning sends a line of the server's log, which stands in for a header of HTTP.
func putWarning(b *proto.Buffer, revision int, queryID, text string) {
	const warning = 4
	c := [...]column{
		{name: "event_time", typ: "DateTime"}, {name: "event_time_microseconds", typ: "UInt32"}, {name: "host_name", typ: "String"},
		{name: "query_id", typ: "String"}, {name: "thread_id", typ: "UInt64"}, {name: "priority", typ: "Int8"},
		{name: "source", typ: "String"}, {name: "text", typ: "String"},
	}
	now := time.Now()
	c[0].values.PutUInt32(uint32(now.Unix()))
	c[1].values.PutUInt32(uint32(now.Nanosecond() / 1000))
	c[2].values.PutString(ownName)
	c[3].values.PutString(queryID)
	c[4].values.PutUInt64(0)
	c[5].values.PutInt8(warning)
	c[6].values.PutString(ownName)
	c[7].values.PutString(text)
	proto.ServerCodeLog.Encode(b)
	b.PutString("")
	putBlock(b, revision, 1, c[:])
}

// putTableNames writes a TablesStatusRequest after its code or, with status, a reply to it which
// says that no table lags.
func putTableNames(b *proto.Buffer, names [][2]string, status bool) {
	b.PutInt(len(names))
	for _, name := range names {
		b.PutString(name[0])
		if b.PutString(name[1]); status {
			b.PutBool(false)
		}
	}
}
