package keyscope

import (
	"slices"

	"github.com/chproxy-wal/chproxy-wal/segment"
)

// Tables are those that a statement may empty, drop or rename.
type Tables struct {
	// Named lists them as far as they are known. An empty name stands for all of a database, and
	// the zero Table for all.
	Named []segment.Table
	// Also chooses more among the tables that have a scope.
	Also func(segment.Table) bool
}

func (t Tables) has(table segment.Table) bool {
	return slices.ContainsFunc(t.Named, func(n segment.Table) bool {
		return n == table || n.Name == "" && (n.Database == "" || n.Database == table.Database)
	}) || t.Also != nil && table.Name != "" && t.Also(table)
}

// Move gives a table's keys to another name. With Swap, that name's keys go the other way.
type Move struct {
	From, To segment.Table
	Swap     bool
}

// Change is a statement that is under way. One call of Cancel or Commit ends it.
type Change struct {
	scopes  *Scopes
	tables  Tables
	doubted []segment.Table
}

// Begin is called before the statement is sent. From here on a crash forgets the tables' keys.
// Forgetting them now would be simpler, but the server may yet refuse the statement.
func (s *Scopes) Begin(tables Tables) (*Change, error) {
	c := &Change{scopes: s, tables: tables}
	err := s.update(func(st *state) bool {
		if st.hasUnsalted() {
			// A table may have keys of format 1 and no scope.
			for _, table := range tables.Named {
				st.use(table)
			}
		}
		for table, sc := range st.scopes {
			if tables.has(table) {
				sc.Doubts++
				st.scopes[table], c.doubted = sc, append(c.doubted, table)
			}
		}
		return len(c.doubted) > 0
	})
	if err != nil {
		_ = c.Cancel() // the first error says why
		return nil, err
	}
	return c, nil
}

// Cancel keeps the keys, since the statement surely did nothing.
func (c *Change) Cancel() error { return c.scopes.update(c.endDoubts) }

func (c *Change) endDoubts(st *state) (changed bool) {
	for _, table := range c.doubted {
		if sc := st.scopes[table]; sc.Doubts > 0 {
			sc.Doubts--
			st.scopes[table], changed = sc, true
		}
	}
	return changed
}

// Commit forgets the tables' keys, except those that it moves.
func (c *Change) Commit(moves []Move) error {
	return c.scopes.update(func(st *state) (changed bool) {
		changed = c.endDoubts(st)
		moved := map[segment.Table]scope{}
		take := func(table segment.Table) scope {
			if sc, ok := moved[table]; ok {
				return sc
			} else if sc := st.scopes[table]; sc.Doubts == 0 {
				return sc
			}
			// Another statement is about to forget these keys, and must not miss them.
			return scope{}
		}
		for _, m := range moves {
			from, to := take(m.From), take(m.To)
			if !m.Swap {
				to = scope{}
			}
			moved[m.From], moved[m.To] = to, from
		}
		for table := range st.scopes {
			if c.tables.has(table) {
				st.renew(table)
				changed = true
			}
		}
		for table, sc := range moved {
			if sc.Salt != nil {
				sc.Table, sc.Doubts = table, st.scopes[table].Doubts
				st.scopes[table] = sc
			}
		}
		return changed
	})
}
