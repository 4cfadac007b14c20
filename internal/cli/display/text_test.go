package display

import (
	"encoding/json"
	"io"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

func TestPlainKeepsWordsAndEscapesControls(t *testing.T) {
	got := Plain("größe \"漢\"\x1b[2J\r\n\t\u009b\u202e\xff")
	if want := `größe "漢"\x1b[2J\r\n\t\u009b\u202e\xff`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func FuzzNoTextDrivesTheTerminal(f *testing.F) {
	f.Add("\x1b]0;title\a\u009b2J\u202e\x7f\rHEALTHY")
	f.Add("a\nb\tc\xff")
	f.Fuzz(func(t *testing.T, text string) {
		entry := report.Entry{ID: text, Table: text, Kind: text, Reason: text}
		var out, encoded strings.Builder
		Status(&out, report.Status{
			Verdict: text, Summary: text, Version: text, Disk: report.Disk{Error: text},
			Endpoints: []report.Endpoint{{URL: text, Error: text}},
			Tables: []report.Table{{Table: text, Advice: text, LastError: text,
				Risks: []report.Risk{{Problem: text, Fix: text}}, Errors: []report.ErrorGroup{{LastMessage: text}}}},
		}, 1, true)
		Shipments(&out, report.Shipments{Shipments: []report.Shipment{{Table: text, PartsError: text}, {Parts: []report.Partition{{Partition: text}}}}}, true)
		Quarantine(&out, []report.Entry{entry})
		Entry(&out, report.EntryDetail{Entry: entry, Sample: []string{text}})
		if _, err := io.WriteString(plainLines{&out}, text); err != nil {
			t.Fatal(err)
		}
		if err := JSON(&encoded, text); err != nil {
			t.Fatal(err)
		}
		shown := strings.ReplaceAll(out.String()+encoded.String(), "\n", "")
		if !utf8.ValidString(shown) || strings.ContainsFunc(shown, drivesTerminal) {
			t.Errorf("printed %q", shown)
		}
		var decoded string
		if err := json.Unmarshal([]byte(encoded.String()), &decoded); err != nil || utf8.ValidString(text) && decoded != text {
			t.Errorf("JSON gave back %q, %v", decoded, err)
		}
	})
}
