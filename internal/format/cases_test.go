package format

import (
	"encoding/json"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// savedCase is a line of testdata/cases.jsonl, with its statement taken apart.
type savedCase struct {
	insert
	table string
	core  bool
}

func savedCases(t testing.TB) (cases []savedCase) {
	file, err := os.ReadFile("testdata/cases.jsonl")
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(file)) {
		var c struct {
			Name, Tier, Columns, Query, Body string
			Binary                           []byte `json:"body_b64"`
			Params                           map[string]string
		}
		if err := json.Unmarshal([]byte(line), &c); err != nil {
			t.Fatal(err)
		}
		text := strings.ReplaceAll(c.Query+"\n"+c.Body+string(c.Binary), "{table}", "t")
		head, _ := statement.Parse([]byte(text), true, nil)
		if head.Kind != statement.Insert {
			t.Fatalf("%s is not an insert", c.Name)
		}
		settings := map[string]string{}
		params := map[string]string{}
		for name, value := range c.Params {
			if parameter, ok := strings.CutPrefix(name, "param_"); ok {
				params[parameter] = value
			} else {
				settings[name] = value
			}
		}
		maps.Copy(settings, head.Settings)
		cases = append(cases, savedCase{insert{c.Name, head.Format, head.Columns, settings, params, text[head.Data:]}, c.Columns, c.Tier == "core"})
	}
	return cases
}

// tryByTable judges cases, those of one table together.
func (c *court) tryByTable(cases []savedCase, keep func(savedCase) bool) {
	tables := map[string][]insert{}
	for _, saved := range cases {
		if keep(saved) {
			tables[saved.table] = append(tables[saved.table], saved.insert)
		}
	}
	for table, inserts := range tables {
		c.try(table, inserts...)
	}
}

func TestSavedCasesLeaveTheServersRows(t *testing.T) {
	t.Parallel()
	cases := savedCases(t)
	c := newCourt(t, chtest.Shared(t))
	c.tryByTable(cases, func(saved savedCase) bool { return saved.core })
	c.require(0.98, 0.98)
	c.tryByTable(cases, func(saved savedCase) bool { return !saved.core })
}

func TestTimesFollowTheServersZone(t *testing.T) {
	t.Parallel()
	c := newCourt(t, chtest.Private(t, "Europe/Berlin"))
	c.tryByTable(savedCases(t), func(saved savedCase) bool { return strings.Contains(saved.table, "Date") })
	c.try("a DateTime, b DateTime64(6, 'Asia/Tokyo'), c Date",
		insert{format: "CSV", body: "2024-03-01 12:00:00,2024-03-01 12:00:00,2024-03-01\n"},
		insert{format: "CSV", body: "2024-03-31 02:30:00,2024-03-01T14:00:00.250+02:00,2024-03-31\n2024-10-27 02:30:00,2024-03-01,2024-10-27\n"},
		insert{format: "Values", body: "(toDateTime('2024-03-01 12:00:00'), toDateTime64('1709290800123', 3), toDateTime('2024-03-01 00:30:00'))"},
		insert{format: "Values", body: "(toDateTime('2024-03-01 12:00:00', 'UTC'), toDateTime64('2024-03-01 12:00:00.123456789', 9), toDateTime(1709335800, 'UTC'))"})
	c.require(0.9, 0.9)
}
