package careful

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
)

// How far into a body the header may lie.
const (
	mostTitleLines = 50
	mostTitleBytes = 1 << 20
)

// header is a file's line of names, and the manner of writing that it shows.
type header struct {
	raw       []byte
	names     []string
	cells     []int // for each name
	delimiter byte
	lineEnd   byte // '\r' in a file that has no '\n'
	escapes   bool // tab-separated, with backslash escapes
	quoted    bool // it has a name in quotes
	padded    bool // it has a name with spaces around it

	matches, named int // how many names are columns, and how many are not empty
	line, end      int // where it is in the text searched
}

func (h *header) resolve(c *columns) {
	h.cells, h.matches, h.named = h.cells[:0], 0, 0
	for _, name := range h.names {
		cell := c.find([]byte(name))
		if h.cells = append(h.cells, cell); cell != noCell {
			h.matches++
		}
		if name != "" {
			h.named++
		}
	}
}

// isData reports whether a line is neither blank nor the header again.
func (h *header) isData(fields []field) bool {
	blank, repeated := len(fields) > 1 || !fields[0].quoted, len(fields) == len(h.names)
	for i, f := range fields {
		text := bytes.TrimSpace(f.text)
		blank = blank && len(text) == 0
		if repeated = repeated && string(text) == h.names[i]; !blank && !repeated {
			return true
		}
	}
	return false
}

// findHeader looks for the first line that names columns, and consumes it and the title above it.
// A line that names only one may be a title itself, so the line after it gets a chance too.
func (r *Reader) findHeader(src []byte, final bool) (piece, error) {
	if len(src) == 0 || !final && len(src) <= mostTitleBytes && !bytes.ContainsAny(src[max(min(r.frame.scanned, len(src))-1, 0):], "\r\n") {
		r.frame.scanned = len(src)
		return piece{}, nil
	}
	r.frame.scanned = len(src)
	var best *header
	var titles [][]byte
	settled := final || len(src) > mostTitleBytes
	for pos, line := 0, 0; pos < min(len(src), mostTitleBytes); line++ {
		text, size := firstLine(src[pos:], final)
		if size == 0 {
			break
		}
		if err := r.checkText(src[:pos+len(text)]); err != nil && best == nil {
			return piece{}, err
		}
		if len(text) > mostTitleBytes {
			settled = true
			break
		}
		h := r.bestReading(text)
		if pos += size; h.named == 0 && line == 0 {
			// All carriage returns at once, since firstLine has looked at them all.
			return piece{size: len(src) - len(bytes.TrimLeft(src[size:], "\r"))}, nil
		} else if h.named == 0 && line < 4*mostTitleLines {
			continue
		}
		better := h.matches > 0 && (best == nil || h.matches > best.matches)
		if better {
			best, h.line, h.end = h, line, pos
			if size == len(text)+1 && src[pos-1] == '\r' {
				h.lineEnd = '\r'
			}
		} else if best == nil {
			titles = append(titles, text)
		}
		if best != nil && (!better || best.matches >= min(2, len(r.columns.cells))) || len(titles) > mostTitleLines {
			settled = true
			break
		}
	}
	if !settled {
		return piece{}, nil
	}
	if err := r.adopt(best, titles, src); err != nil {
		return piece{}, err
	}
	return piece{size: best.end}, nil
}

// firstLine returns a line and its size with its end, which is 0 if the line is not yet whole.
func firstLine(src []byte, final bool) (text []byte, size int) {
	n := bytes.IndexAny(src, "\r\n")
	if n < 0 {
		n = len(src)
	}
	// A file converted twice has \r\r\n.
	returns := len(src) - n - len(bytes.TrimLeft(src[n:], "\r"))
	switch {
	case n+returns < len(src) && src[n+returns] == '\n':
		return src[:n], n + returns + 1
	case n+returns == len(src) && !final:
		return nil, 0
	}
	return src[:n], min(n+1, len(src))
}

// delimiters returns the possible ones, the format's own first.
func (r *Reader) delimiters() string {
	if r.options.Format == "tsv" {
		return "\t,;|"
	}
	return ",;\t|"
}

func (r *Reader) newHeader(delimiter byte) *header {
	return &header{delimiter: delimiter, lineEnd: '\n', escapes: delimiter == '\t' && r.options.Format == "tsv"}
}

// bestReading splits a line at the delimiter that makes the most of its fields column names.
func (r *Reader) bestReading(text []byte) (best *header) {
	for _, delimiter := range []byte(r.delimiters()) {
		h := r.newHeader(delimiter)
		if r.split(text, h) != nil {
			r.fields = append(r.fields[:0], field{text: text})
		}
		// The best reading so far, this one, and those of the best line before: names, cells and text.
		if !r.memory.Hold(&r.held.header, 3*(2*len(text)+48*len(r.fields))) {
			return h
		}
		for _, f := range r.fields {
			name := strings.TrimSpace(string(f.text))
			h.names = append(h.names, name)
			h.quoted, h.padded = h.quoted || f.quoted, h.padded || len(name) < len(f.text)
		}
		if h.resolve(&r.columns); best == nil || h.matches > best.matches || h.named == 0 {
			best = h
		}
	}
	best.raw = append(bytes.Clone(text), '\n')
	return best
}

// headerName is for messages.
func (r *Reader) headerName() string {
	if r.given != nil {
		return "the list of columns"
	}
	return "the header"
}

// adopt checks the header that was found below the given titles, and makes it r's.
func (r *Reader) adopt(h *header, titles [][]byte, src []byte) error {
	if h == nil {
		r.unknown = true
		first, _ := firstLine(src, true)
		return &Error{Line: r.line, Cause: fmt.Sprintf("no header: a line at the top must name the table's columns (%s), but the text starts with %q; "+
			"if it has none, set columns=a,b,…",
			r.columns.list(), shorten(first))}
	}
	line := r.line + int64(h.line)
	shown := r.marks
	for _, title := range titles {
		if i := slices.Index(markLines[:], string(title)+"\n"); i > 0 {
			shown = marks(i)
		} else if r.split(title, h) == nil && h.named > min(2, h.matches) &&
			len(slices.DeleteFunc(r.fields, func(f field) bool { return len(f.text) == 0 })) >= h.named {
			return &Error{Line: r.line, Cause: fmt.Sprintf("%q looks like a row, but comes before the header on line %d", shorten(title), line)}
		}
	}
	seen := make([]bool, len(r.columns.cells))
	for i, cell := range h.cells {
		cause := ""
		switch {
		case cell >= 0 && seen[cell]:
			cause = "another name in the header stands for the same column"
		case cell >= 0:
			seen[cell] = true
		case h.names[i] != "":
			cause = r.noCellFor(cell)
		}
		if name := shorten([]byte(h.names[i])); cause != "" {
			return &Error{Line: line, Column: name, Cause: fmt.Sprintf("%q in %s: %s", name, r.headerName(), cause)}
		}
	}
	if !slices.Contains(seen, true) {
		return &Error{Line: line, Cause: r.headerName() + " names no column that can be inserted into (" + r.columns.list() + ")"}
	}
	r.header, r.marks = h, shown
	return nil
}
