// Package keyscope makes idempotency keys and the names of streams belong to a table, and not to
// its name.
//
// Each table has a random salt, which is mixed into its keys before they are stored. So a new salt
// forgets all of a table's keys in one small write, wherever copies of them lie, and a salt that
// moves to another name takes the keys along. The old keys age out by themselves.
//
// A salt is on disk before any key uses it. If the file is damaged, all keys are forgotten, which
// can double a repeated request and never loses one. Scopes is safe for concurrent use.
package keyscope

import (
	"bytes"
	"cmp"
	"crypto/subtle"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/chproxy-wal/chproxy-wal/segment"
)

const (
	// usedPrecision keeps a table in steady use from being written more than now and then.
	usedPrecision = 24 * time.Hour
	maxNodes      = 16
)

// Disk keeps the salts. See wal.Store.
type Disk interface {
	KeyScopes() (text []byte, hasKeys bool)
	SaveKeyScopes(text []byte) error
}

// Options are what Scopes works with.
type Options struct {
	Disk Disk
	Log  zerolog.Logger
	// MaxAge is how long a key can live. Past MaxTables, the table unused for longest is forgotten.
	MaxAge    time.Duration
	MaxTables int
}

// Scopes is the salts of all tables.
type Scopes struct {
	options Options
	// writing is held across an update. It is a channel so that testing/synctest sees the wait.
	writing chan struct{}
	current atomic.Pointer[state]
}

// state never changes once it is current.
type state struct {
	// unsaltedUntil is when the last key of format 1 expires. Until then a new scope takes the salt
	// that leaves keys as they are. A scope without a table's name, or without either name, records
	// that this has ended early for a database, or for all.
	unsaltedUntil time.Time
	scopes        map[segment.Table]scope
	unsaved       bool
}

// file is the first line of what is saved. The second is its checksum.
type file struct {
	UnsaltedUntil time.Time `json:"unsalted_until,omitzero"`
	Scopes        []scope   `json:"scopes"`
}

type scope struct {
	Table segment.Table `json:"table"`
	Salt  []byte        `json:"salt"`
	Used  time.Time     `json:"used"`
	// UUIDs are the table's, by node.
	UUIDs map[string]string `json:"uuids,omitempty"`
	// Doubts counts the statements under way that may empty the table or give its name to another.
	Doubts int `json:"doubts,omitempty"`
}

// Open reads what was saved, and forgets the keys of tables that were in doubt. It writes nothing.
func Open(o Options) *Scopes {
	var saved file
	text, hasKeys := o.Disk.KeyScopes()
	body, _, _ := bytes.Cut(text, []byte("\n"))
	switch {
	case text == nil && hasKeys:
		saved.UnsaltedUntil = time.Now().Add(o.MaxAge)
	case text != nil && (!bytes.Equal(text, withChecksum(body)) || json.Unmarshal(body, &saved) != nil):
		o.Log.Error().Msg("scopes.json is damaged, so all idempotency keys and stream positions are forgotten")
		saved = file{}
	}
	// A process that died may have renamed the file and not synced that, so it is saved again before use.
	st := &state{unsaltedUntil: saved.UnsaltedUntil, scopes: map[segment.Table]scope{}, unsaved: text != nil}
	for _, sc := range saved.Scopes {
		if sc.Doubts > 0 {
			st.renew(sc.Table)
		} else {
			st.scopes[sc.Table] = sc
		}
	}
	s := &Scopes{options: o, writing: make(chan struct{}, 1)}
	s.current.Store(st)
	return s
}

func withChecksum(body []byte) []byte {
	return fmt.Appendf(slices.Clip(body), "\n%08x\n", crc32.ChecksumIEEE(body))
}

// unsalted is what a queue mixes into each of its keys. Key takes it out again, so that what is
// stored depends on the salt alone.
func unsalted(table segment.Table) []byte {
	key := segment.NewKey(table.Database, table.Name)
	return key[:]
}

// Key returns the key to give to the table's queue.
func (s *Scopes) Key(table segment.Table, key segment.Key) (segment.Key, error) {
	st := s.current.Load()
	sc := st.scopes[table]
	if st.unsaved || time.Since(sc.Used) > usedPrecision {
		err := s.update(func(st *state) (changed bool) {
			if changed = time.Since(st.scopes[table].Used) > usedPrecision; changed {
				st.use(table)
			}
			sc = st.scopes[table]
			return changed
		})
		if err != nil {
			return key, err
		}
	}
	subtle.XORBytes(key[:], key[:], sc.Salt)
	subtle.XORBytes(key[:], key[:], unsalted(table))
	return key, nil
}

// Salt changes whenever the table's keys are forgotten or moved. It is empty if the table has none.
func (s *Scopes) Salt(table segment.Table) string { return string(s.current.Load().scopes[table].Salt) }

// IsEmpty reports whether no table can have keys.
func (s *Scopes) IsEmpty() bool {
	st := s.current.Load()
	return len(st.scopes) == 0 && !st.hasUnsalted()
}

// use makes sure that the table has a scope, and notes the time in it.
func (st *state) use(table segment.Table) {
	sc, ok := st.scopes[table]
	if !ok {
		for _, wider := range []segment.Table{{}, {Database: table.Database}} {
			if sc, ok := st.scopes[wider]; !st.hasUnsalted() || ok && !bytes.Equal(sc.Salt, unsalted(wider)) {
				st.renew(table)
				return
			}
		}
		sc = scope{Table: table, Salt: unsalted(table)}
	}
	sc.Used = time.Now()
	st.scopes[table] = sc
}

func (st *state) hasUnsalted() bool { return time.Now().Before(st.unsaltedUntil) }

func (st *state) renew(table segment.Table) {
	salt := segment.NewID()
	st.scopes[table] = scope{Table: table, Salt: salt[:], Used: time.Now(), Doubts: st.scopes[table].Doubts}
}

// update applies a change to a copy of the state, and saves that. The change holds in memory even
// if it cannot be saved, but no key is handed out until it has been.
func (s *Scopes) update(change func(*state) (changed bool)) error {
	s.writing <- struct{}{}
	defer func() { <-s.writing }()
	old := s.current.Load()
	st := &state{unsaltedUntil: old.unsaltedUntil, scopes: maps.Clone(old.scopes)}
	if !change(st) && !old.unsaved {
		return nil
	}
	list := slices.SortedFunc(maps.Values(st.scopes), func(a, b scope) int {
		return cmp.Or(b.Used.Compare(a.Used), cmp.Compare(a.Table.Database, b.Table.Database), cmp.Compare(a.Table.Name, b.Table.Name))
	})
	for n := len(list); n > 0 && (n > s.options.MaxTables || time.Since(list[n-1].Used) > s.options.MaxAge+usedPrecision); n-- {
		// Without its scope, the table could get keys of format 1 back.
		st.unsaltedUntil = time.Time{}
		delete(st.scopes, list[n-1].Table)
		list = list[:n-1]
	}
	body, _ := json.Marshal(file{st.unsaltedUntil, list}) // plain data always marshals
	err := s.options.Disk.SaveKeyScopes(withChecksum(body))
	st.unsaved = err != nil
	s.current.Store(st)
	if err != nil {
		return fmt.Errorf("recording which keys a table has: %w", err)
	}
	return nil
}

// Sighting is what one node has under a table's name.
type Sighting struct {
	// Salt is the table's from before the node was asked. Under another, the sighting is too old to count.
	Salt string
	// UUID is empty if the node has no such table.
	Node, UUID string
	// Emptied means that the table has no rows, though it has been given some under this salt.
	Emptied bool
}

// Observe forgets the table's keys if it is not the one that they were for, or has been emptied.
func (s *Scopes) Observe(table segment.Table, seen Sighting) error {
	if !seen.Emptied && s.current.Load().scopes[table].UUIDs[seen.Node] == seen.UUID {
		return nil
	}
	return s.update(func(st *state) bool {
		sc, ok := st.scopes[table]
		if !ok || string(sc.Salt) != seen.Salt {
			return false
		}
		known := sc.UUIDs[seen.Node]
		// A node that is one of several may lack the rows only because another has taken them.
		alone := len(sc.UUIDs) == 0 || len(sc.UUIDs) == 1 && known != ""
		if seen.Emptied && alone || known != "" && known != seen.UUID {
			st.renew(table)
			sc = st.scopes[table]
		}
		uuids := map[string]string{}
		if len(sc.UUIDs) < maxNodes {
			maps.Copy(uuids, sc.UUIDs)
		}
		uuids[seen.Node], sc.UUIDs = seen.UUID, uuids
		st.scopes[table] = sc
		return true
	})
}
