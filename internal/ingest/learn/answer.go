package learn

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/internal/format/result"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/answers"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// The parts of what is learnt, each one kept answer, beside one for each table.
const listPart, handshakePart, settingsPart = "tables", "handshake", "settings"

const (
	// handshakeSQL has every term that the stock drivers select when they connect.
	handshakeSQL = "SELECT version(), revision(), displayName(), hostName(), timezone(), serverTimezone(), currentUser()," +
		" currentDatabase(), getSetting('readonly'), toUInt8(getSetting('readonly'))"
	settingsSQL = "SELECT name, value, readonly FROM system.settings"
)

var aboutAccount = answers.NewSubject(statement.Subject{}, "")

var (
	// shaping matches the settings under which the server would have told us something else.
	shaping = regexp.MustCompile(`^(describe_|print_pretty_type_names$|session_timezone$|readonly$|profile$|compatibility$|additional_)`)
	// neutral are the settings that would add to a result or cut it, at the values at which they do not.
	neutral = map[string]string{"limit": "0", "offset": "0", "extremes": "0", "dialect": "clickhouse"}
)

func (l *Learner) key(part ...string) answers.Key {
	// No login has an empty name, so these keys are no caller's.
	return answers.NewKey("", append(part, l.Config().ClickHouse.User)...)
}

func (l *Learner) tableKey(name segment.Table) answers.Key {
	return l.key("table", name.Database, name.Name)
}

func (l *Learner) keep(key answers.Key, table *result.Table, about answers.Subject, asked time.Time) error {
	body, _ := table.Write(result.Stored, 0)
	return l.Answers.Put(key, answers.Answer{Body: body, About: about, Asked: asked})
}

// read returns nil if there is no such answer.
func (l *Learner) read(key answers.Key) *result.Table {
	kept, _ := l.Answers.Get(key)
	table, _ := result.Parse(kept.Body)
	return table
}

// Answer returns what the server would answer to the proxy's own account, or nil if that is not
// surely known. database is the request's default one, and may be empty. settings are the request's.
func (l *Learner) Answer(q statement.Inquiry, database string, settings map[string]string) *result.Table {
	handshake, profile := l.read(l.key(handshakePart)), l.read(l.key(settingsPart))
	if handshake == nil || len(handshake.Rows) != 1 || profile == nil || !apply(profile, settings, q.Settings) {
		return nil
	}
	current := &handshake.Rows[0][handshake.Column("currentDatabase()")]
	*current = cmp.Or(database, *current)
	name := segment.Table{Database: cmp.Or(q.Database, *current), Name: q.Table}
	switch {
	case q.Table == "":
		return choose(handshake, q)
	case name == segment.Table{Database: "system", Name: "settings"} && q.Question == statement.Handshake:
		return choose(profile, q)
	}
	description := l.read(l.tableKey(name))
	switch {
	case description == nil, q.Question == statement.Structure:
		return description
	case q.Question == statement.Existence:
		return &result.Table{Names: []string{"result"}, Types: []string{"UInt8"}, Rows: [][]string{{"1"}}}
	case q.Limit == 0:
		return choose(withoutRows(description), q)
	}
	return nil
}

// apply gives the profile a request's settings. It reports whether what was learnt holds under them.
func apply(profile *result.Table, requested ...map[string]string) bool {
	given := map[string]string{}
	for _, settings := range requested {
		maps.Copy(given, settings)
	}
	for _, row := range profile.Rows {
		name, fixed := row[0], row[2] == "1"
		if value, ok := given[name]; ok && value != row[1] {
			if row[1] = value; fixed || shaping.MatchString(name) {
				return false
			}
		}
		if want := cmp.Or(neutral[name], result.Assumed[name]); want != "" && want != row[1] {
			return false
		}
		delete(given, name)
	}
	// The server refuses a setting that it does not know.
	return len(given) == 0
}

// withoutRows returns an empty table with the columns of a DESCRIBE.
func withoutRows(description *result.Table) *result.Table {
	empty, kind := new(result.Table), description.Column("default_type")
	for _, row := range description.Rows {
		if kind >= 0 && row[kind] != chtype.Ephemeral {
			empty.Names, empty.Types = append(empty.Names, row[0]), append(empty.Types, chtype.OneLine(row[1]))
		}
	}
	return empty
}

// choose returns the result of a SELECT from a table, or nil if a term is neither one of its
// columns nor a small number.
func choose(from *result.Table, q statement.Inquiry) *result.Table {
	rows := from.Rows
	if q.Limit >= 0 {
		rows = rows[:min(q.Limit, len(rows))]
	}
	chosen := &result.Table{Rows: make([][]string, len(rows))}
	for _, term := range q.Terms {
		column, typ := from.Column(term.Text), "UInt8"
		number, err := strconv.ParseUint(term.Text, 10, 8)
		// An alias would stand in for a column of its name.
		shadowed := slices.ContainsFunc(q.Terms, func(other statement.Term) bool { return other != term && other.Alias == term.Text })
		if shadowed || column < 0 && (err != nil || strconv.FormatUint(number, 10) != term.Text) {
			return nil
		} else if column >= 0 {
			typ = from.Types[column]
		}
		chosen.Names, chosen.Types = append(chosen.Names, term.Alias), append(chosen.Types, typ)
		for i, row := range rows {
			value := term.Text
			if column >= 0 {
				value = row[column]
			}
			chosen.Rows[i] = append(chosen.Rows[i], value)
		}
	}
	return chosen
}
