package answers

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
)

// maxChanges is how many statements can pass while an answer is on its way, before it is not kept.
const maxChanges = 256

// Subject is what an answer is about, in a form that can end a file's name: the question, and
// hashes of the database and the table. A hash is empty where any name may be meant. Answers of
// format 1 have the empty Subject.
type Subject string

// NewSubject takes the statement's default database, or "" if that is not known.
func NewSubject(s statement.Subject, database string) Subject {
	database, table := hashName(s.Name, database)
	return Subject(fmt.Sprintf("%d-%s-%s", s.Question, database, table))
}

func hashName(name statement.Name, defaultDatabase string) (database, table string) {
	hash := func(text string) string {
		if text == "" {
			return ""
		}
		return fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(text)))
	}
	if !name.AnyDatabase {
		database = hash(cmp.Or(name.Database, defaultDatabase))
	}
	return database, hash(name.Table)
}

// Change is a statement that may have run, and its default database if that is known.
type Change struct {
	*statement.Effects
	Database string
}

type timedChange struct {
	outdates func(Subject) bool
	time     time.Time
}

// test returns a function that holds no more of the statement than it needs.
func (c Change) test() func(Subject) bool {
	creates, alters, removes, revokes := c.Creates, c.Alters, c.Removes, c.Revokes
	var targets [][2]string
	for _, name := range c.Targets {
		database, table := hashName(name, c.Database)
		targets = append(targets, [2]string{database, table})
	}
	if c.UnknownTargets || len(targets) > maxChanges {
		targets = [][2]string{{}}
	}
	kinds := map[statement.Question]bool{
		statement.Creation: removes, statement.Existence: removes || creates,
		statement.Structure: removes || alters, statement.Listing: removes || alters || creates,
	}
	return func(about Subject) bool {
		parts := strings.Split(string(about), "-")
		if len(parts) != 3 || revokes {
			return alters || removes || revokes
		}
		number, _ := strconv.ParseUint(parts[0], 10, 8) // only we write these names
		question, database, table := statement.Question(number), parts[1], parts[2]
		return kinds[question] && slices.ContainsFunc(targets, func(target [2]string) bool {
			sameDatabase := database == "" || target[0] == "" || database == target[0]
			return sameDatabase && (target[1] == "" || table == target[1] || table == "" && question == statement.Listing)
		})
	}
}

// Outdate drops the answers that the statement may have made wrong, for good.
func (s *Store) Outdate(c Change) error {
	if !c.Creates && !c.Alters && !c.Removes && !c.Revokes {
		return nil
	}
	outdates := c.test()
	s.mu.Lock()
	s.changes = append(s.changes[max(0, len(s.changes)+1-maxChanges):], timedChange{outdates, time.Now()})
	before := s.index.Len()
	for _, key := range s.index.Keys() {
		if e, _ := s.index.Peek(key); outdates(e.about) {
			s.index.Remove(key)
		}
	}
	dropped := s.index.Len() < before
	s.mu.Unlock()
	if !dropped {
		return nil
	}
	dir, err := os.Open(s.dir)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// changedSince reports whether an answer to a question of that time may be outdated already.
func (s *Store) changedSince(asked time.Time, about Subject) bool {
	if len(s.changes) == maxChanges && s.changes[0].time.After(asked) {
		return true
	}
	return slices.ContainsFunc(s.changes, func(c timedChange) bool { return c.time.After(asked) && c.outdates(about) })
}
