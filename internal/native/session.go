package native

import (
	"fmt"
	"maps"
	"slices"

	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
)

// maxSession bounds what a connection keeps of its statements, its settings and the names of its temporary tables.
const maxSession = 64 << 10

// session is what a connection's statements have changed. Queued inserts heed it, and a new
// connection to ClickHouse is brought to the same state.
type session struct {
	database string
	roles    []string
	// settings hold parameters too, with param_ before their names.
	settings map[string]string
	// statements are the SETs and USEs that are still in effect, in order.
	statements []keptStatement

	temporary     []string
	inTransaction bool
	// unclear means that only the server knows what an insert means from now on.
	unclear bool
}

type keptStatement struct {
	// changes names what the statement sets, so that a later one which sets the same replaces it.
	changes    string
	packets    []byte
	compressed bool
}

// isBoundToServer reports whether the session has something that a new connection would lack.
func (s *session) isBoundToServer() bool { return len(s.temporary) > 0 || s.inTransaction }

// mustRunOnServer reports whether an insert would mean something else if it were queued.
func (s *session) mustRunOnServer(head *statement.Statement) bool {
	return s.unclear || s.inTransaction || head.Database == "" && slices.Contains(s.temporary, head.Table)
}

func isRepeatable(c *statement.SessionChange) bool {
	return c.Database != "" || c.Settings != nil || c.SetsRoles || c.Unclear
}

// with returns the session as it is after a change, which the given statement makes.
func (s session) with(c statement.SessionChange, by keptStatement) (session, error) {
	switch {
	case c.Database != "":
		s.database, by.changes = c.Database, "database"
	case c.SetsRoles:
		s.roles, by.changes = c.Roles, "roles"
	case c.Settings != nil:
		old := s.settings
		s.settings = maps.Clone(c.Settings)
		for name, value := range old {
			if _, set := c.Settings[name]; !set && !slices.Contains(c.Defaults, name) {
				s.settings[name] = value
			}
		}
		if _, set := c.Settings["profile"]; !set { // one profile does not undo another
			by.changes = fmt.Sprintf("%q", slices.Sorted(slices.Values(slices.AppendSeq(c.Defaults, maps.Keys(c.Settings)))))
		}
	case c.Unclear:
		s.unclear = true
	case c.Creates != "" && !slices.Contains(s.temporary, c.Creates):
		s.temporary = append(slices.Clip(s.temporary), c.Creates)
	case c.Drops != "":
		s.temporary = slices.DeleteFunc(slices.Clone(s.temporary), func(name string) bool { return name == c.Drops })
	case c.Begins, c.Ends:
		s.inTransaction = c.Begins
	}
	if by.packets != nil {
		s.statements = append(slices.DeleteFunc(slices.Clone(s.statements), func(old keptStatement) bool {
			return old.changes == by.changes && (by.changes != "" || slices.Equal(old.packets, by.packets))
		}), by)
	}
	size := 0
	for _, kept := range s.statements {
		size += len(kept.packets)
	}
	for name, value := range s.settings {
		size += len(name) + len(value) + textCost
	}
	for _, name := range s.temporary {
		size += len(name) + textCost
	}
	if size > maxSession {
		return s, ingest.TooLarge.Errorf("This connection's SET statements and temporary tables take more than the limit of %d bytes: connect again", maxSession)
	}
	return s, nil
}

// locality says whether a statement needs the server.
type locality uint8

const (
	needsServer locality = iota
	// mayBeLocal is a SET or USE that we understand. In an outage, or for a producer, it is taken
	// unchecked, and the server judges it before the connection's next query.
	mayBeLocal
	// onlyLocal sets nothing but our own setting, which the server does not know.
	onlyLocal
)

// sessionAfter returns the session as it will be if the query succeeds.
func (c *conn) sessionAfter(q *query) (session, locality, error) {
	change := statement.SessionChangeOf(q.text, q.lookUp)
	if !isRepeatable(&change) {
		after, err := c.session.with(change, keptStatement{})
		return after, needsServer, err
	}
	if q.isPartial() || !q.alone {
		return c.session, needsServer, ingest.BadArgument.Errorf("A SET or USE must have at most %d bytes, and no external table", maxSession)
	}
	by, local := keptStatement{packets: q.packets(c.revision), compressed: q.compressed}, mayBeLocal
	if wait, set := change.Settings[waitSetting]; change.Unclear {
		local = needsServer
	} else if len(change.Settings)+len(change.Defaults) == 1 && (set || slices.Contains(change.Defaults, waitSetting)) {
		if _, err := ingest.ParseWait(wait); err != nil {
			return c.session, local, err
		}
		by, local = keptStatement{}, onlyLocal
	}
	after, err := c.session.with(change, by)
	return after, local, err
}
