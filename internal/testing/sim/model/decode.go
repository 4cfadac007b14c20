package model

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
)

// The formats that the model reads. The text formats have a row on each line, and each value has
// one run of digits.
const (
	TypedFormat   = "RowBinaryWithNamesAndTypesAndDefaults"
	UntypedFormat = "RowBinaryWithDefaults"
	JSONFormat    = "JSONEachRow"
	ValuesFormat  = "Values"
)

var (
	// The check of types always passes, since all of the model's columns have one type.
	selectPattern = regexp.MustCompile(`^SELECT (.+) FROM input\('(.+?)'\)(?: WHERE throwIf\(.*'\) = 0)?(?: (?:WHERE|AND) .*\bid\b.* % (\d+) BETWEEN (\d+) AND (\d+))?$`)
	namePattern   = regexp.MustCompile("`(\\w+)`")
	fieldPattern  = regexp.MustCompile(`(?:"(\w+)":)?(\d+)`)
)

// readBody returns an insert's data. Its error is the client's, who then cuts the request off.
func (c *Cluster) readBody(in clickhouse.Insert) ([]byte, error) {
	var frames bytes.Buffer
	if in.Frames != nil {
		if err := in.Frames(&frames); err != nil {
			return nil, err
		}
	}
	return c.decoder.DecodeAll(frames.Bytes(), slices.Clone(in.Header))
}

// decode returns the rows that a statement makes of its data. It panics on what the model does not
// know, since a guess would make a run worthless.
func decode(in clickhouse.Insert, data []byte) []Row {
	if in.Select == "" {
		return parse(in.Format, in.Columns, data)
	}
	if strings.HasPrefix(in.Select, "WITH ") {
		return decodeMerged(in, data)
	}
	match := selectPattern.FindStringSubmatch(in.Select)
	if match == nil {
		panic("the model cannot run " + in.Select)
	}
	var rows []Row
	selected := names(match[1])
	for _, read := range parse(in.Format, names(match[2]), data) {
		if slots := number(match[3]); slots > 0 {
			if slot := int(read["id"] % uint64(slots)); slot < number(match[4]) || slot > number(match[5]) {
				continue
			}
		}
		rows = append(rows, project(read, selected, in.Columns))
	}
	return rows
}

// project gives each selected value to the column in the same position.
func project(read Row, selected, columns []string) Row {
	row := Row{}
	for i, name := range selected {
		if value, given := read[name]; given {
			row[columns[i]] = value
		}
	}
	return row
}

func names(text string) (found []string) {
	for _, match := range namePattern.FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func parse(format string, columns []string, data []byte) (rows []Row) {
	switch format = strings.Trim(format, "`"); {
	case len(data) == 0:
		return nil
	case format == JSONFormat || format == ValuesFormat:
		return parseText(columns, data)
	case format == TypedFormat:
		header := make([]string, 2*data[0])
		data = data[1:]
		for i := range header {
			header[i], data = string(data[1:1+data[0]]), data[1+data[0]:]
		}
		columns = header[:len(header)/2]
	case format != UntypedFormat:
		panic(fmt.Sprintf("the model cannot read the format %q", format))
	}
	for len(data) > 0 {
		row := Row{}
		for _, column := range columns {
			if data[0] == 0 {
				row[column], data = binary.LittleEndian.Uint64(data[1:]), data[8:]
			}
			data = data[1:]
		}
		rows = append(rows, row)
	}
	return rows
}

func parseText(columns []string, text []byte) (rows []Row) {
	for line := range strings.Lines(string(text)) {
		row := Row{}
		for i, field := range fieldPattern.FindAllStringSubmatch(line, -1) {
			if field[1] == "" {
				field[1] = columns[i]
			}
			row[field[1]] = uint64(number(field[2]))
		}
		rows = append(rows, row)
	}
	return rows
}
