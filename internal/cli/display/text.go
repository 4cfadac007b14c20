// Package display words reports for a person at a terminal. Names, rows and server messages are
// other people's text: nothing printed through here can move the cursor or pose as another line.
//
// Its functions keep no state. A writer that they return belongs to one goroutine.
package display

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"golang.org/x/term"
)

func drivesTerminal(r rune) bool {
	return unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Plain returns text as one line, with control characters and stray bytes as escapes.
func Plain(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if drivesTerminal(r) || r == utf8.RuneError && size == 1 {
			out.WriteString(strings.Trim(strconv.Quote(text[:size]), `"`))
		} else {
			out.WriteString(text[:size])
		}
		text = text[size:]
	}
	return out.String()
}

// Line prints a formatted line through Plain.
func Line(w io.Writer, format string, args ...any) {
	fmt.Fprintln(w, Plain(fmt.Sprintf(format, args...)))
}

// JSON prints a report on one line, escaping also the controls that JSON would allow.
func JSON[Report any](w io.Writer, report Report) error {
	encoded, err := json.Marshal(report)
	if err != nil {
		return err
	}
	var out bytes.Buffer
	for _, r := range string(encoded) {
		if drivesTerminal(r) {
			fmt.Fprintf(&out, `\u%04x`, r)
		} else {
			out.WriteRune(r)
		}
	}
	out.WriteByte('\n')
	_, err = out.WriteTo(w)
	return err
}

// IsTerminal reports whether a person is watching f.
func IsTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

// Data returns a writer for rows: exact into a pipe or file, through Plain onto a terminal.
func Data(f *os.File) io.Writer {
	if IsTerminal(f) {
		return plainLines{f}
	}
	return f
}

// plainLines shows a character that is split between two writes as escapes, which is harmless.
type plainLines struct{ io.Writer }

func (w plainLines) Write(p []byte) (int, error) {
	lines := strings.Split(string(p), "\n")
	for i, line := range lines {
		lines[i] = Plain(line)
	}
	if _, err := io.WriteString(w.Writer, strings.Join(lines, "\n")); err != nil {
		return 0, err
	}
	return len(p), nil
}

// Grid prints rows of cells in aligned columns.
func Grid(w io.Writer, rows [][]string) {
	columns := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = Plain(cell)
		}
		fmt.Fprintln(columns, strings.Join(cells, "\t"))
	}
	columns.Flush()
}

// Count words a number of things: "1 row", "2,000 rows".
func Count[N int | int64](n N, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return humanize.Comma(int64(n)) + " " + many
}

// Rows is Count for rows.
func Rows(n int64) string { return Count(n, "row", "rows") }

// Bytes words a size.
func Bytes(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

func seconds(s float64) string {
	span := time.Duration(s * float64(time.Second))
	switch {
	case span == 0:
		return "-"
	case span < time.Second:
		return span.Round(time.Millisecond).String()
	case span < 10*time.Second:
		return span.Round(100 * time.Millisecond).String()
	}
	return span.Round(time.Second).String()
}

func clock(t time.Time) string { return t.Local().Format(time.DateTime) }

func shorten(text string, most int) string {
	if runes := []rune(text); len(runes) > most {
		return string(runes[:most]) + "…"
	}
	return text
}
