package format

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// insert is one INSERT, to be sent both as it is and transcoded.
type insert struct {
	name     string
	format   string
	columns  []string
	settings map[string]string
	params   map[string]string
	body     string
}

func (in insert) String() string {
	return fmt.Sprintf("%s %s %q %v %.1000q", in.name, in.format, in.columns, fmt.Sprint(in.settings, in.params), in.body)
}

func (in insert) transcode(s *Schema) ([]byte, Result, error) {
	plan, err := NewPlan(s, in.format, in.columns, in.settings, Limits{})
	if err != nil {
		return nil, Result{}, err
	}
	var rows bytes.Buffer
	result, err := plan.Transcode(&rows, strings.NewReader(in.body), Request{Time: time.Now(), Params: in.params})
	return rows.Bytes(), result, err
}

// court lets a real server judge: an insert must leave the same rows either way.
type court struct {
	t       *testing.T
	db      *chtest.Database
	zone    string
	profile map[string]string
	tables  int
	// compatibility stands in for the profile's: it goes with every insert, direct or shipped.
	compatibility string

	good, transcoded, bad, refused, worded int
}

func newCourt(t *testing.T, server *chtest.Server) *court {
	db := server.NewDatabase()
	formats := db.SQL("SELECT arrayStringConcat(groupArray(name), ',') FROM system.formats WHERE is_input")
	return &court{t: t, db: db, zone: db.SQL("SELECT timezone()"), profile: map[string]string{InputFormats: formats}}
}

// try judges inserts into a new table of the given columns.
func (c *court) try(columns string, inserts ...insert) {
	c.t.Helper()
	c.tables++
	table := fmt.Sprint("t", c.tables)
	c.db.Do(chtest.Request{
		Params: chtest.Params("allow_suspicious_variant_types", "1", "enable_time_time64_type", "1"),
		Body:   fmt.Sprintf("CREATE TABLE %s (%s, _by String MATERIALIZED getSetting('log_comment')) ENGINE = Memory", table, columns),
	}).MustOK(c.t)
	defer c.db.SQL("DROP TABLE " + table)
	schema := c.describe(table)

	counts := map[int]int{}
	for i, in := range inserts {
		rows, result, err := in.transcode(schema)
		direct := c.send(table, in, fmt.Sprint("direct", i))
		if direct.OK() {
			c.good++
		} else {
			c.bad++
		}
		switch {
		case errors.Is(err, ErrUnsure):
			if *logUnsure {
				c.t.Logf("unsure (server says %d): %v", direct.Code(), err)
			}
		case err != nil && !errors.As(err, new(*Error)):
			c.t.Errorf("(%s) %v: %v", columns, in, err)
		case err != nil && direct.OK():
			c.t.Errorf("(%s) %v\nrefused, but the server takes it: %v", columns, in, err)
		case err != nil:
			c.refused++
			if refusal, _ := errors.AsType[*Error](err); int(refusal.Code) == direct.Code() && strings.Contains(direct.Text(), refusal.Phrase) {
				c.worded++
			} else if *logWording {
				c.t.Logf("WORDING %s %d %q ||| %.160q ||| %.80q", in.format, refusal.Code, refusal, direct.Text(), in.body)
			}
		case !direct.OK():
			c.t.Errorf("(%s) %v\ntaken, but the server says %.200s", columns, in, direct.Text())
		default:
			c.transcoded++
			counts[i] = result.Rows
			if reply := c.send(table, in.shipment(schema, rows), fmt.Sprint("stored", i)); !reply.OK() {
				c.t.Errorf("(%s) %v\nthe server refuses the stored rows %x: %.200s", columns, in, rows, reply.Text())
			}
		}
	}

	left := map[string][]string{}
	for line := range strings.Lines(c.db.SQL("SELECT _by, " + RowAsText(columns, "* EXCEPT _by") + " FROM " + table +
		" SETTINGS asterisk_include_materialized_columns = 1, max_threads = 1")) {
		by, row, _ := strings.Cut(strings.TrimSpace(line), "\t")
		left[by] = append(left[by], row)
	}
	for i, count := range counts {
		want, got := left[fmt.Sprint("direct", i)], left[fmt.Sprint("stored", i)]
		if fmt.Sprint(want) != fmt.Sprint(got) || count != len(want) {
			same := 0
			for same < min(len(got), len(want)) && got[same] == want[same] {
				same++
			}
			c.t.Errorf("(%s) %v\nfrom row %d on,\n got %d rows %.300s\nwant %d rows %.300s",
				columns, inserts[i], same+1, count, fmt.Sprint(got[same:]), len(want), fmt.Sprint(want[same:]))
		}
	}
}

// RowAsText returns SQL that tells any two rows of a table apart. RowBinary alone will not do for
// JSON, whose paths it writes in no fixed order.
func RowAsText(definition, columns string) string {
	if strings.Contains(definition, "JSON") {
		return "hex(sipHash128(" + columns + ")) || '/' || toString(length(formatRow('RowBinary', " + columns + ")))"
	}
	return "hex(formatRow('RowBinary', " + columns + "))"
}

func (c *court) describe(table string) *Schema {
	var columns []chtype.Column
	for line := range strings.Lines(c.db.SQL("DESCRIBE " + table + " FORMAT JSONEachRow")) {
		var column chtype.Column
		if err := json.Unmarshal([]byte(line), &column); err != nil {
			c.t.Fatal(err)
		}
		columns = append(columns, column)
	}
	schema, err := NewSchema(columns[:len(columns)-1], c.zone, c.profile)
	if err != nil {
		c.t.Fatal(err)
	}
	return schema
}

func (c *court) send(table string, in insert, label string) chtest.Reply {
	if len(in.columns) > 0 {
		quoted := make([]string, len(in.columns))
		for i, name := range in.columns {
			quoted[i] = "`" + strings.ReplaceAll(name, "`", "``") + "`"
		}
		table += " (" + strings.Join(quoted, ", ") + ")"
	}
	params := chtest.Params("query", "INSERT INTO "+table+" FORMAT "+in.format, "log_comment", label, "async_insert", "0", "log_queries", "0")
	if c.compatibility != "" {
		params.Set("compatibility", c.compatibility)
	}
	for name, value := range in.settings {
		params.Set(name, value)
	}
	for name, value := range in.params {
		params.Set("param_"+name, value)
	}
	return c.db.Do(chtest.Request{Params: params, Body: in.body})
}

// shipment is the insert that delivers stored rows.
func shipment(s *Schema, rows []byte) insert {
	in := insert{format: "RowBinaryWithDefaults", body: string(rows), settings: map[string]string{"input_format_binary_read_json_as_string": "1"}}
	for _, cell := range s.cells {
		in.columns = append(in.columns, cell.Name)
	}
	return in
}

// shipment is the insert that delivers the rows that in was transcoded to.
func (in insert) shipment(s *Schema, rows []byte) insert {
	delivery := shipment(s, rows)
	if plan, err := NewPlan(s, in.format, in.columns, in.settings, Limits{}); err == nil {
		maps.Copy(delivery.settings, plan.DeliverySettings(false))
	}
	return delivery
}

// pretend makes the server's profile that of an older release.
func (c *court) pretend(release string) {
	c.compatibility = release
	reply := c.db.Do(chtest.Request{
		Params: chtest.Params("compatibility", release),
		Body:   "SELECT name, value, changed FROM system.settings FORMAT TSVRaw",
	}).MustOK(c.t)
	for line := range strings.Lines(string(reply.Body)) {
		if fields := strings.Split(line, "\t"); len(fields) == 3 && IsParseSetting(fields[0]) {
			if _, listed := settings[fields[0]]; listed || fields[2] == "1\n" {
				c.profile[fields[0]] = fields[1]
			}
		}
	}
}

// require fails the test if too much was left to the server.
func (c *court) require(transcoded, refused float64) {
	c.t.Helper()
	c.t.Logf("%d of %d good inserts transcoded, %d of %d bad ones refused, %d of them in the server's words",
		c.transcoded, c.good, c.refused, c.bad, c.worded)
	if float64(c.transcoded) < transcoded*float64(c.good) || float64(c.refused) < refused*float64(c.bad) {
		c.t.Errorf("want at least %.0f%% and %.0f%%", 100*transcoded, 100*refused)
	}
}

// tableOf builds a schema from "name Type" or "name Type DEFAULT expression", in UTC.
func tableOf(t testing.TB, definitions ...string) *Schema {
	t.Helper()
	var columns []chtype.Column
	for _, definition := range definitions {
		var c chtype.Column
		definition, c.Expression, _ = strings.Cut(definition, " DEFAULT ")
		if c.Name, c.Type, _ = strings.Cut(definition, " "); c.Expression != "" {
			c.DefaultKind = chtype.Default
		}
		columns = append(columns, c)
	}
	schema, err := NewSchema(columns, "UTC", nil)
	if err != nil {
		t.Fatal(err)
	}
	return schema
}
