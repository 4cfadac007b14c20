package result

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/ClickHouse/ch-go/proto"
)

// Assumed are the settings that would change what is written here, with the values that it stands for.
var Assumed = map[string]string{
	"output_format_tsv_crlf_end_of_line": "0", "output_format_csv_crlf_end_of_line": "0", "format_csv_delimiter": ",",
	"output_format_json_escape_forward_slashes": "1", "output_format_json_array_of_rows": "0",
	"output_format_binary_encode_types_in_binary_format": "0", "output_format_native_encode_types_in_binary_format": "0",
}

const (
	binaryContent = "application/octet-stream"
	jsonContent   = "application/json; charset=UTF-8"
	tabContent    = "text/tab-separated-values; charset=UTF-8"
	linesContent  = "text/plain; charset=UTF-8"
)

var withHeader = regexp.MustCompile(`^(TabSeparated|TSV|CSV|JSONCompactEachRow|RowBinary)(WithNames(AndTypes)?)?$`)

// Write returns the table in an output format, and its media type. That is empty for a format that
// is not written here. revision is for Native, and is 0 unless the client has named one.
func (t *Table) Write(format string, revision int) (body []byte, contentType string) {
	switch format {
	case "Native":
		var b proto.Buffer
		if len(t.Rows) > 0 {
			t.PutBlock(&b, revision)
		}
		return b.Buf, binaryContent
	case "TSKV":
		return t.lines(nil, t.Rows, layout{"", "\t", "\n", "%s=", tskvName, tabText}), tabContent
	case "JSONEachRow":
		return t.lines(nil, t.Rows, layout{"{", ",", "}\n", "%s:", jsonText, jsonText}), "application/x-ndjson; charset=UTF-8"
	case "JSON":
		return t.document(layout{"\t\t{\n\t\t\t", ",\n\t\t\t", "\n\t\t},\n", "%s: ", jsonText, jsonText}), jsonContent
	case "JSONCompact":
		return t.document(layout{"\t\t[", ", ", "],\n", "", nil, jsonText}), jsonContent
	}
	match := withHeader.FindStringSubmatch(format)
	if match == nil {
		return nil, ""
	}
	var header [][]string
	if match[2] != "" {
		header = append(header, t.Names)
	}
	if match[3] != "" {
		header = append(header, t.Types)
	}
	l, contentType := layout{"", "\t", "\n", "", nil, tabText}, tabContent
	switch match[1] {
	case "RowBinary":
		return t.rowBinary(header), binaryContent
	case "JSONCompactEachRow":
		l, contentType = layout{"[", ", ", "]\n", "", nil, jsonText}, linesContent
	case "CSV":
		l, contentType = layout{"", ",", "\n", "", nil, csvText}, "text/csv; charset=UTF-8; header=absent"
		if header != nil {
			contentType = "text/csv; charset=UTF-8; header=present"
		}
	}
	return t.lines(new(Table).lines(nil, header, l), t.Rows, l), contentType
}

// layout is how a text format writes a row. label is empty if its values have no names.
type layout struct {
	open, between, end, label string
	name, text                func(string) string
}

// lines takes a column that t lacks for one of strings.
func (t *Table) lines(dst []byte, rows [][]string, l layout) []byte {
	for _, row := range rows {
		dst = append(dst, l.open...)
		for i, value := range row {
			if i > 0 {
				dst = append(dst, l.between...)
			}
			if l.label != "" {
				dst = fmt.Appendf(dst, l.label, l.name(t.Names[i]))
			}
			if i >= len(t.Types) || t.Types[i] == "String" {
				value = l.text(value)
			}
			dst = append(dst, value...)
		}
		dst = append(dst, l.end...)
	}
	return dst
}

// document writes JSON or JSONCompact, given a layout that ends each row with a comma.
func (t *Table) document(l layout) []byte {
	meta := &Table{Names: []string{"name", "type"}}
	for i, name := range t.Names {
		meta.Rows = append(meta.Rows, []string{name, t.Types[i]})
	}
	list := func(rows []byte) string {
		return strings.ToValidUTF8(strings.TrimSuffix(string(rows), ",\n"), "\uFFFD")
	}
	return fmt.Appendf(nil, "{\n\t\"meta\":\n\t[\n%s\n\t],\n\n\t\"data\":\n\t[\n%s\n\t],\n\n\t\"rows\": %d\n}\n",
		list(meta.lines(nil, meta.Rows, layout{"\t\t{\n\t\t\t", ",\n\t\t\t", "\n\t\t},\n", "%s: ", jsonText, jsonText})),
		list(t.lines(nil, t.Rows, l)), len(t.Rows))
}

// tabEscapes escapes control characters, the backslash and one sign more.
func tabEscapes(sign string) func(string) string {
	return strings.NewReplacer(`\`, `\\`, sign, `\`+sign, "\t", `\t`, "\n", `\n`, "\r", `\r`, "\b", `\b`, "\f", `\f`, "\x00", `\0`).Replace
}

var (
	tabText     = tabEscapes("'")
	tskvName    = tabEscapes("=")
	jsonEscapes = func() *strings.Replacer {
		pairs := []string{`\`, `\\`, `"`, `\"`, "/", `\/`, "\t", `\t`, "\n", `\n`, "\r", `\r`, "\b", `\b`, "\f", `\f`, "\u2028", `\u2028`, "\u2029", `\u2029`}
		for c := range ' ' {
			pairs = append(pairs, string(c), fmt.Sprintf(`\u%04X`, c))
		}
		return strings.NewReplacer(pairs...)
	}()
)

// jsonText differs from encoding/json in leaving bytes that are not UTF-8 as they are, like the server.
func jsonText(text string) string { return `"` + jsonEscapes.Replace(text) + `"` }
func csvText(text string) string  { return `"` + strings.ReplaceAll(text, `"`, `""`) + `"` }

func (t *Table) rowBinary(header [][]string) []byte {
	var b proto.Buffer
	if header != nil {
		b.PutInt(len(t.Names))
	}
	for _, row := range header {
		for _, text := range row {
			b.PutString(text)
		}
	}
	for _, row := range t.Rows {
		for i, value := range row {
			putValue(&b, t.Types[i], value)
		}
	}
	return b.Buf
}

// PutBlock writes the table as one block of the Native format.
func (t *Table) PutBlock(b *proto.Buffer, revision int) {
	if revision > 0 {
		proto.BlockInfo{BucketNum: -1}.Encode(b)
	}
	b.PutInt(len(t.Names))
	b.PutInt(len(t.Rows))
	for i, name := range t.Names {
		b.PutString(name)
		if b.PutString(t.Types[i]); proto.FeatureCustomSerialization.In(revision) {
			b.PutBool(false)
		}
		for _, row := range t.Rows {
			putValue(b, t.Types[i], row[i])
		}
	}
}

func putValue(b *proto.Buffer, typ, value string) {
	if typ == "String" {
		b.PutString(value)
		return
	}
	number, _ := strconv.ParseUint(value, 10, 64) // it was written from a number
	end := len(b.Buf) + widths[typ]
	b.PutUInt64(number)
	b.Buf = b.Buf[:end]
}
