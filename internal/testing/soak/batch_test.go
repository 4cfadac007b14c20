package soak

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// batch is one keyed request. Its values follow from its number, so none needs to be kept.
type batch struct {
	number, rows int
	table        *table
	encoding     *encoding
	columns      []string
	// poison breaks the table's constraint in the last row.
	poison bool

	// The rest belongs to the batch's producer until the audit.

	// kept means that a reply promised that the rows are stored or in quarantine.
	kept bool
	// transcoded means that the proxy parsed the rows, so that no later ALTER can be their fault.
	transcoded bool
	// unsure means that an attempt ended without saying whether it was stored.
	unsure bool
	// refusal is the reply that made the producer give up.
	refusal *chtest.Reply
}

func (b *batch) String() string {
	return fmt.Sprintf("batch %d (%s, %s, %d rows, poison %t)", b.number, b.table.name, b.encoding.name, b.rows, b.poison)
}

// mark finds a row in any format, since none of them escapes it.
var mark = regexp.MustCompile(`row-(\d+)-(\d+)-`)

type rowID struct{ batch, row int }

func marksIn(data []byte) (rows []rowID) {
	for _, match := range mark.FindAllSubmatch(data, -1) {
		rows = append(rows, rowID{atoi(string(match[1])), atoi(string(match[2]))})
	}
	return rows
}

// atoi turns garbage into a number that no batch or row has.
func atoi(text string) int {
	n, err := strconv.Atoi(text)
	if err != nil {
		return -1
	}
	return n
}

// value is what the table must hold in a cell, whether it was sent or left to its default.
func (b *batch) value(row int, column string) string {
	noise := int(crc32.ChecksumIEEE(fmt.Append(nil, b.number, column, row)))
	n := 0
	switch sent := slices.Contains(b.columns, column); {
	case column == "s":
		return fmt.Sprintf("row-%d-%d-%s", b.number, row, strings.Repeat(strconv.Itoa(noise), noise%5))
	case column == "b":
		n = b.number
	case column == "i":
		n = row
	case column == "ok":
		if !b.poison || row < b.rows-1 {
			n = 1
		}
	case sent:
		n = 100 + noise%60000
	case column == "d":
		n = b.number*2 + row
	case isAdded(column):
		n = addedDefault
	}
	return strconv.Itoa(n)
}

func (b *batch) request() chtest.Request {
	list := " (" + strings.Join(b.columns, ", ") + ")"
	if b.encoding.unlisted {
		list = ""
	}
	r := chtest.Request{
		Params: chtest.Params("query", "INSERT INTO "+b.table.String()+list+" FORMAT "+b.encoding.format),
		Header: http.Header{}, Body: b.encoding.write(b),
	}
	if key := fmt.Sprint("key-", b.number); b.number%2 == 0 {
		r.Header.Set("Idempotency-Key", key)
	} else {
		r.Params.Set("insert_deduplication_token", key)
	}
	return r
}

// note records a reply, and reports whether it is the last word.
func (b *batch) note(reply chtest.Reply) (final bool) {
	switch {
	case reply.OK() || reply.Header.Get("X-Chproxy-Quarantined") != "":
		b.kept = true
		b.transcoded = reply.Header.Get("X-Chproxy-Path") == "transcoded" && reply.Header.Get("X-Chproxy-Duplicate") == ""
		return true
	case reply.Status == 0:
		b.unsure = true
		return false
	case reply.Status >= http.StatusInternalServerError:
		return false
	}
	b.refusal = &reply
	return true
}

// encoding is one way to spell a batch.
type encoding struct {
	name, format string
	write        func(*batch) string
	// unlisted leaves the column list out of the statement.
	unlisted bool
	// fixed carries only the columns whose types never change.
	fixed bool
}

var (
	jsonRows = &encoding{name: "JSON", format: "JSONEachRow", unlisted: true, write: delimited("{", ",", "}\n", func(column, value string) string {
		return strconv.Quote(column) + ":" + quoted(`"`)(column, value)
	})}
	csvRows = &encoding{name: "CSV", format: "CSV", write: delimited("", ",", "\n", quoted(`"`))}
	tsvRows = &encoding{name: "TSV", format: "TSVWithNames", write: func(b *batch) string {
		return strings.Join(b.columns, "\t") + "\n" + delimited("", "\t", "\n", quoted(""))(b)
	}}
	valueRows  = &encoding{name: "Values", format: "Values", write: delimited("(", ",", ") ", quoted("'"))}
	binaryRows = &encoding{name: "RowBinary", format: "RowBinary", fixed: true, write: delimited("", "", "", binaryCell)}

	// Only the server reads these two.
	expressions = &encoding{name: "Values with expressions", format: "Values", write: delimited("(", ",", ") ", func(column, value string) string {
		return "identity(" + quoted("'")(column, value) + ")"
	})}
	jsonColumns = &encoding{name: "JSONCompactColumns", format: "JSONCompactColumns", write: func(b *batch) string {
		var columns []string
		for _, column := range b.columns {
			var cells []string
			for row := range b.rows {
				cells = append(cells, quoted(`"`)(column, b.value(row, column)))
			}
			columns = append(columns, "["+strings.Join(cells, ",")+"]")
		}
		return "[" + strings.Join(columns, ",") + "]"
	}}

	transcodedEncodings = []*encoding{jsonRows, csvRows, tsvRows, valueRows, binaryRows}
	verbatimEncodings   = []*encoding{expressions, jsonColumns}
)

func delimited(start, between, end string, cell func(column, value string) string) func(*batch) string {
	return func(b *batch) string {
		var out strings.Builder
		cells := make([]string, len(b.columns))
		for row := range b.rows {
			for n, column := range b.columns {
				cells[n] = cell(column, b.value(row, column))
			}
			out.WriteString(start + strings.Join(cells, between) + end)
		}
		return out.String()
	}
}

func quoted(quote string) func(column, value string) string {
	return func(column, value string) string {
		if column == "s" {
			return quote + value + quote
		}
		return value
	}
}

func binaryCell(column, value string) string {
	switch column {
	case "s":
		return string(binary.AppendUvarint(nil, uint64(len(value)))) + value
	case "ok":
		return string([]byte{byte(atoi(value))})
	}
	return string(binary.LittleEndian.AppendUint32(nil, uint32(atoi(value))))
}
