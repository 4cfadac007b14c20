package clickhouse

import (
	"encoding/json"
	"fmt"
	"testing"
	"unicode/utf8"
)

func FuzzALiteralKeepsItsBytesThroughJSON(f *testing.F) {
	for _, seed := range []string{"plain", "\xe4\xf6", `\xE4`, "\\\xe4", "é\uFFFD\xc3", "'\"\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		literal := QuoteString(text)
		// The server escapes only what JSON forbids, and leaves all other bytes as they are.
		var reply []byte
		for _, c := range []byte(literal) {
			if c < ' ' || c == '"' || c == '\\' {
				reply = fmt.Appendf(reply, `\u%04x`, c)
			} else {
				reply = append(reply, c)
			}
		}
		var read string
		err := json.Unmarshal(escapeBytes(fmt.Appendf(nil, `"%s"`, reply)), &read)
		if err != nil || !utf8.ValidString(read) || RestoreBytes(read) != literal {
			t.Fatalf("%q was read as %q: %v", literal, read, err)
		}
	})
}
