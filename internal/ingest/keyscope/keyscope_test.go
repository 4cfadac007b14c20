package keyscope

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/chproxy-wal/chproxy-wal/segment"
)

type disk struct {
	text    []byte
	hasKeys bool
	fault   error
}

func (d *disk) KeyScopes() ([]byte, bool) { return d.text, d.hasKeys }

func (d *disk) SaveKeyScopes(text []byte) error {
	if d.fault == nil {
		d.text = text
	}
	return d.fault
}

func (d *disk) open() *Scopes { return Open(Options{Disk: d, MaxAge: time.Hour, MaxTables: 8}) }

var (
	given = segment.NewKey("k")
	a, b  = segment.Table{Database: "d", Name: "a"}, segment.Table{Database: "e", Name: "b"}
)

func keyOf(t *testing.T, s *Scopes, table segment.Table) segment.Key {
	t.Helper()
	key, err := s.Key(table, given)
	if err != nil {
		t.Fatal(err)
	}
	return key
}

func begin(t *testing.T, s *Scopes, named ...segment.Table) *Change {
	t.Helper()
	change, err := s.Begin(Tables{Named: named})
	if err != nil {
		t.Fatal(err)
	}
	return change
}

func TestKeysOfFormat1HoldUntilTheirTableIsEmptied(t *testing.T) {
	for _, emptied := range []segment.Table{a, {Database: a.Database}} {
		d := &disk{hasKeys: true}
		_ = begin(t, d.open(), emptied).Commit(nil)
		if s := d.open(); keyOf(t, s, a) == given || keyOf(t, s, b) != given {
			t.Errorf("after %s was emptied: %s", emptied, d.text)
		}
	}
}

func TestKeysInDoubtAreForgottenOnlyByACrash(t *testing.T) {
	d := &disk{}
	s := d.open()
	before, other := keyOf(t, s, a), keyOf(t, s, b)
	change := begin(t, s, a)
	if crashed := (&disk{text: d.text}).open(); keyOf(t, crashed, a) == before || keyOf(t, crashed, b) != other || keyOf(t, s, a) != before {
		t.Errorf("while the statement runs: %s", d.text)
	}
	if _ = change.Cancel(); keyOf(t, d.open(), a) != before {
		t.Errorf("after its refusal: %s", d.text)
	}
}

func TestNoKeyIsGivenUnderASaltThatIsNotSaved(t *testing.T) {
	d := &disk{}
	s := d.open()
	before, change := keyOf(t, s, a), begin(t, s, a)
	d.fault = errors.New("the disk fails")
	_ = change.Commit(nil)
	if _, err := s.Key(a, given); err == nil {
		t.Error("a key was given")
	}
	if _, err := s.Begin(Tables{Named: []segment.Table{a}}); err == nil {
		t.Error("a statement may run")
	}
	d.fault = nil
	if after := keyOf(t, s, a); after == before || keyOf(t, d.open(), a) != after {
		t.Errorf("once the disk works: %s", d.text)
	}
}

func TestDamageAndTooManyTablesForget(t *testing.T) {
	d := &disk{hasKeys: true}
	s := d.open()
	before := keyOf(t, s, a)
	for i := range d.text {
		damaged := &disk{text: append([]byte{}, d.text...), hasKeys: true}
		if damaged.text[i]++; keyOf(t, damaged.open(), a) == before {
			t.Fatalf("damage at %d goes unnoticed", i)
		}
	}
	for i := range 8 {
		time.Sleep(time.Microsecond) // the oldest goes first
		keyOf(t, s, segment.Table{Database: "d", Name: fmt.Sprint(i)})
	}
	if keyOf(t, s, a) == before {
		t.Errorf("the ninth table has pushed none out: %s", d.text)
	}
}
