package insert

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// Rows are sorted by their place, and then by their number within a body. A place is placeStep times
// one more than the stored rows before it, plus the body's number, or maxBodies for a stored row.
// So a body's place is a literal of type UInt64: each function call in a branch costs the server time.
const placeStep int64 = 1 << 32

// place is where a call's rows go among the others, and the settings that it has by itself.
type place struct {
	storedBefore int64
	own          []clickhouse.Setting
}

// run is the front of a piece whose batches can share one INSERT: stored rows through input(), and
// each verbatim batch through its own format(). All are sorted back into the order of their acks.
type run struct {
	bodies
	// places has one for each call.
	places []place
	// shared are the settings of the whole statement, which all its batches must agree on.
	shared map[string]string
	// storedRows counts the rows that are not in bodies; counted those that are known at all.
	storedRows, counted, data int64
	// volatile means that a body can give other values each time that it is parsed.
	volatile bool
	// large means that it is one large body, whose caller may wait for an INSERT of its own.
	large bool
}

// buildMixed is for a piece that has verbatim batches. columns are the table's when they were accepted.
func (r *Request) buildMixed(columns []chtype.Column) error {
	var run run
	end := r.Piece.From
	err := r.Piece.Each(func(number int, batch segment.Meta, data io.Reader) error {
		added, err := r.extend(&run, columns, batch, data)
		if err == nil && !added {
			return errEndOfRun
		}
		end = number + 1
		return err
	})
	switch {
	case err != nil && !errors.Is(err, errEndOfRun):
		return err
	case run.shared == nil:
		return r.buildVerbatim(columns)
	}
	r.Piece.To, r.Rows, r.callers = end, run.counted, run.shared
	if run.count == 0 {
		return r.buildRows(rowsOf(r.Piece, columns), r.options.Rename)
	}
	return r.buildMerged(&run, columns)
}

// extend adds a batch to the run, if it can share its INSERT.
func (r *Request) extend(run *run, columns []chtype.Column, batch segment.Meta, data io.Reader) (added bool, err error) {
	shared, own := map[string]string{}, []clickhouse.Setting{}
	maps.Copy(shared, r.callers)
	large := batch.Statement != nil && batch.Size > MaxBodyBytes
	if run.large || large && run.shared != nil {
		return false, nil
	}
	var body *Body
	if batch.Statement != nil {
		if r.options.Alone || r.options.Avoid&InputFunction != 0 {
			return false, nil
		}
		if body, err = NewBody(r.table.Server, columns, batch, data); body == nil || !run.fits(body) {
			return false, err
		}
		own = r.sortSettings(body, shared)
	}
	rows := int64(batch.Rows)
	if run.shared != nil && (!maps.Equal(shared, run.shared) || !r.fits(run.counted+rows, run.data+int64(batch.Size))) {
		return false, nil
	}

	// Only an INSERT that is surely one block can be split when the server refuses one of its batches.
	if run.shared != nil && r.options.Earlier == "" && (body != nil || run.count > 0) && r.mayExceedBlock(run.data+int64(batch.Size)) {
		return false, nil
	}

	run.shared, run.data, run.large = shared, run.data+int64(batch.Size), large
	if !batch.Uncounted() {
		run.counted += rows
	}
	if body == nil {
		run.storedRows += rows
		return true, nil
	}
	run.volatile = run.volatile || body.volatile
	adjacent := len(run.places) > 0 && run.places[len(run.places)-1].storedBefore == run.storedRows
	if run.add(body, adjacent) {
		run.places = append(run.places, place{run.storedRows, own})
	}
	return true, nil
}

// branches returns a SELECT for each call.
func (run *run) branches() (all []string) {
	for i, c := range run.calls {
		at := run.places[i]
		source := fmt.Sprintf("%s, %d AS chproxy_wal_place, rowNumberInAllBlocks() AS chproxy_wal_row FROM %s",
			c.columns, (at.storedBefore+1)*placeStep+int64(c.first), run.write(c))
		if len(at.own) > 0 {
			// The server silently drops the SETTINGS of a SELECT that is itself a member of a UNION.
			source = fmt.Sprintf("* FROM (SELECT %s%s)", source, clickhouse.SettingsClause(at.own))
		}
		all = append(all, "(SELECT "+source+")")
	}
	return all
}

// sortSettings returns the settings that a body can have by itself, and adds the others to shared.
func (r *Request) sortSettings(body *Body, shared map[string]string) (own []clickhouse.Setting) {
	settings := maps.Clone(body.settings)
	if _, given := settings[jsonAsString]; !given && strings.HasPrefix(strings.ToLower(body.format), "rowbinary") {
		// Stored rows in the same statement need it on.
		if _, settable := r.table.Server.Nearest(jsonAsString, "1"); settable {
			settings[jsonAsString] = r.effective(jsonAsString)
		}
	}
	// An old compatibility brings back the query analyzer under which a subquery's settings do not reach format().
	_, compatibility := settings["compatibility"]
	separate := r.table.Server.SettingsPerBody && !compatibility && r.options.Settings["compatibility"] == ""
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		if separate && actsOnParsing.MatchString(name) {
			own = append(own, clickhouse.Setting{Name: name, Value: settings[name]})
		} else {
			shared[name] = settings[name]
		}
	}
	return own
}

func (r *Request) buildMerged(run *run, columns []chtype.Column) error {
	r.Verbatim, r.Merged, r.Uses, r.bodies = true, true, InputFunction, run.count
	layout := chtype.Layout(columns)
	change := compare(layout, columns, r.table.Columns, r.options.Rename)
	if r.Altered, r.insert.Columns = change.matters, change.columns(); r.Altered {
		r.followChange(change, layout, allValued(layout), r.options.Rename)
	}
	r.chooseShards(r.spreadOfVerbatim(run.volatile), false)

	branches := run.branches()
	if run.storedRows > 0 {
		rows := rowsOf(r.Piece, columns)
		rows.frames = compressed(rows.data)
		cells, err := survey(layout, rows.data)
		if err != nil {
			return err
		}
		source, _ := r.throughInput(rows, cells, namesOf(layout))
		branches = append(branches, fmt.Sprintf(
			"(SELECT *, (rowNumberInAllBlocks() + 1) * %d + %d AS chproxy_wal_place, toUInt64(0) AS chproxy_wal_row FROM (%s))", placeStep, maxBodies, source))
		r.insert.Format, r.pins[jsonAsString] = untypedFormat, "1"
	}

	var kept []string
	for i, column := range layout {
		if change.targets[i] != "" {
			kept = append(kept, column.Name)
		}
	}
	r.insert.Select = fmt.Sprintf("%sSELECT %s FROM (%s) WHERE %s ORDER BY chproxy_wal_place, chproxy_wal_row",
		run.with(), clickhouse.QuoteNames(kept), strings.Join(branches, " UNION ALL "), r.typeCheck())
	return nil
}

func allValued(layout []chtype.Column) []cellUse {
	return slices.Repeat([]cellUse{{valued: true}}, len(layout))
}
