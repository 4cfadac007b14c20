package careful

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
)

// mostColumnsBytes bounds Options.Columns.
const mostColumnsBytes = 64 << 10

// givenNames splits Options.Columns, which is written like a line of CSV.
func (r *Reader) givenNames() (names []string, err error) {
	text := r.options.Columns
	if r.options.Format == "json" {
		return nil, fmt.Errorf("columns are given for CSV and TSV only, and the format is %s", r.options.Format)
	}
	if len(text) > mostColumnsBytes || strings.ContainsAny(text, "\r\n") || r.split([]byte(text), &header{delimiter: ','}) != nil {
		return nil, fmt.Errorf("the columns must be names with commas between them, of up to %d bytes in all", mostColumnsBytes)
	}
	for _, f := range r.fields {
		names = append(names, strings.TrimSpace(string(f.text)))
	}
	return names, nil
}

// makeHeader stands in for findHeader where the columns are given. The first row shows the
// delimiter, and is not consumed.
func (r *Reader) makeHeader(src []byte, final bool) (piece, error) {
	if len(src) == 0 || !final && !bytes.ContainsAny(src[max(min(r.frame.scanned, len(src))-1, 0):], "\r\n") {
		r.frame.scanned = len(src)
		return piece{}, nil
	}
	r.frame.scanned = len(src)
	text, size := firstLine(src, final)
	if size == 0 {
		return piece{}, nil
	} else if err := r.checkText(text); err != nil {
		return piece{}, err
	} else if len(bytes.Trim(text, r.delimiters()+" ")) == 0 {
		return piece{size: size}, nil
	}
	lineEnd := byte('\n')
	if size == len(text)+1 && src[size-1] == '\r' {
		lineEnd = '\r'
	}
	var best *header
	bestFit := -1
	delimiters := r.delimiters()
	if len(r.given) == 1 {
		// Any delimiter that the line lacks would fit, and make one value of all its fields.
		delimiters = delimiters[:1]
	}
	for _, delimiter := range []byte(delimiters) {
		h := r.newHeader(delimiter)
		h.names, h.lineEnd = r.given, lineEnd
		h.resolve(&r.columns)
		if fit := r.fit(h, text); fit > bestFit {
			best, bestFit = h, fit
		}
	}
	best.raw = headerLine(best)
	if err := r.adopt(best, nil, src); err != nil {
		return piece{}, err
	}
	r.frame = frame{}
	return r.nextLine(src, final)
}

// fit rates a delimiter by the first line of the first row: 3 if that gives a good row, 2 if it gives
// the right number of fields, and 1 if it gives several.
func (r *Reader) fit(h *header, line []byte) int {
	out, place, unknown := len(r.rows.Out), r.place, r.unknown
	defer func() { r.rows.Out, r.place, r.unknown = r.rows.Out[:out], place, unknown }()
	r.header = h
	err := r.split(line, h)
	switch {
	case err != nil && len(r.fields) > 0:
		return 1 // a field in quotes may go on in the next line
	case err != nil:
		return 0
	case r.encodeFields() == nil:
		return 3
	case len(r.fields) == len(h.names):
		return 2
	case len(r.fields) > 1:
		return 1
	}
	return 0
}

// headerLine writes the header that the text lacks, so that its bad rows can be read again.
func headerLine(h *header) []byte {
	names := slices.Clone(h.names)
	for i, name := range names {
		if strings.ContainsAny(name, `"`+string(h.delimiter)) {
			names[i] = `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
		}
	}
	return []byte(strings.Join(names, string(h.delimiter)) + "\n")
}
