package segment

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"

	"io"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

var testID = ID{1, 2, 3}

// sample is a log and where each record of it ends.
type sample struct {
	log  []byte
	ends []int
	next int
}

func newSample() *sample {
	s := &sample{}
	for range HeaderCopies {
		s.add(new(Encoder).Header(testID, Header{Table: Table{"db", "t"}, Layout: &Layout{}}))
	}
	return s
}

func (s *sample) add(record []byte) {
	s.log = append(binary.AppendUvarint(s.log, uint64(len(record))), record...)
	s.ends = append(s.ends, len(s.log))
}

func (s *sample) batches(data ...string) *sample {
	var batches []*Batch
	for _, text := range data {
		b := NewBatch()
		b.Rows = 1
		_, _ = b.Write([]byte(text))
		b.Finish()
		batches = append(batches, b)
	}
	s.add(new(Encoder).Batches(testID, s.next, time.Unix(1, 0), batches))
	s.next += len(data)
	return s
}

func scan(t testing.TB, log []byte) *Index {
	t.Helper()
	index, err := Scan(bytes.NewReader(log), int64(len(log)), testID)
	if err != nil {
		t.Fatal(err)
	}
	return index
}

func contents(t testing.TB, piece Piece) (data []string) {
	t.Helper()
	err := piece.Each(func(_ int, _ Meta, r io.Reader) error {
		text, err := io.ReadAll(r)
		data = append(data, string(text))
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestEveryPieceGivesItsOwnBatches(t *testing.T) {
	dice := rand.NewChaCha8([32]byte{1})
	var data []string
	for _, size := range []int{3, 0, sharedBytes + 1, 5, frameBytes, 2*frameBytes + 7, 1, 9} {
		text := make([]byte, size)
		_, _ = dice.Read(text)
		data = append(data, string(text))
	}
	index := scan(t, newSample().batches(data[:4]...).batches(data[4:7]...).batches(data[7]).log)
	for from := range data {
		for to := from + 1; to <= len(data); to++ {
			piece, want := index.Piece(from, to), data[from:to]
			var frames bytes.Buffer
			if err := piece.WriteFrames(&frames); err != nil {
				t.Fatal(err)
			}
			decoder, _ := newDecoder(&frames)
			sent, err := io.ReadAll(decoder)
			if err != nil || string(sent) != strings.Join(want, "") {
				t.Fatalf("batches %d to %d: the frames hold other data (%v)", from, to, err)
			}
			if totals, _ := piece.Totals(); totals.Rows != int64(to-from) || totals.Size != int64(len(sent)) {
				t.Fatalf("batches %d to %d: totals %+v", from, to, totals)
			}
			var copied sample
			if err := piece.Copy(func(record []byte) error { copied.add(record); return nil }); err != nil {
				t.Fatal(err)
			}
			again := scan(t, copied.log).Piece(from, to)
			if !slices.Equal(contents(t, again), want) || again.Digest(nil) != piece.Digest(nil) {
				t.Fatalf("batches %d to %d: the copy differs in data or token", from, to)
			}
		}
	}
}

func TestAFlippedByteCostsOnlyItsRecord(t *testing.T) {
	s := newSample().batches("a", "b").batches("c").batches("d")
	survivors := [][]string{{"a", "b", "c", "d"}, {"a", "b", "c", "d"}, {"c", "d"}, {"a", "b", "d"}, {"a", "b", "c"}}
	whole := scan(t, s.log).Piece(0, 4).Digest(nil)
	start := 0
	for record, end := range s.ends {
		_, prefix := binary.Uvarint(s.log[start:])
		for at := start; at < end; at++ {
			log := slices.Clone(s.log)
			log[at] ^= 0x10
			index := scan(t, log)
			want, damage := survivors[record], []Range{{int64(start), int64(end - start)}}
			if at < start+prefix {
				want, damage = survivors[0], nil
			}
			if got := contents(t, index.Piece(0, 4)); !slices.Equal(got, want) || !slices.Equal(index.Damage, damage) {
				t.Fatalf("byte %d: got %q and damage %v, want %q and %v", at, got, index.Damage, want, damage)
			}
			if same := index.Piece(0, 4).Digest(nil) == whole; same != (len(want) == 4) {
				t.Fatalf("byte %d: the token must change exactly when the rows do", at)
			}
		}
		start = end
	}
}

func TestARecordOfAnotherSegmentIsDamage(t *testing.T) {
	s := newSample().batches("ours")
	s.add(new(Encoder).Batches(ID{9}, 1, time.Now(), []*Batch{{tail: []byte("theirs"), Meta: Meta{Rows: 1, Size: 6}}}))
	index := scan(t, s.log)
	if got := contents(t, index.Piece(0, 9)); !slices.Equal(got, []string{"ours"}) || len(index.Damage) != 1 {
		t.Fatalf("got %q, damage %v", got, index.Damage)
	}
}

func TestALaterFormatIsNotDamage(t *testing.T) {
	var e Encoder
	e.begin(kindHeader)
	e.record = append(e.record, fmt.Sprintf(`{"version":%d}`, Version+1)...)
	var s sample
	s.add(e.end(testID, len(e.record)))
	if _, err := Scan(bytes.NewReader(s.log), int64(len(s.log)), testID); !errors.Is(err, ErrVersion) {
		t.Fatalf("got %v", err)
	}
}

func TestMetaSurvives(t *testing.T) {
	want := Meta{
		Rows: 7, Key: NewKey("k"), Stream: NewKey("s"), Position: 10, Reach: 18, Accepted: time.UnixMicro(1234567),
		Statement: &Statement{Columns: []string{"a"}, Format: "CSV", Settings: map[string]string{"x": "y"}},
	}
	s := newSample()
	s.add(new(Encoder).Batches(testID, 5, want.Accepted, []*Batch{{Meta: want}}))
	seen := 0
	_ = scan(t, s.log).Piece(0, 9).Each(func(number int, got Meta, _ io.Reader) error {
		if seen++; number != 5 || !reflect.DeepEqual(got, want) {
			t.Errorf("batch %d is %+v", number, got)
		}
		return nil
	})
	if seen != 1 {
		t.Fatalf("%d batches", seen)
	}
}

func TestTableNamesReadBack(t *testing.T) {
	for _, table := range []Table{{"db", "t"}, {"db", "a.b (old)"}, {"d.b", "t"}, {"d`b", "`t`"}} {
		if got, err := ParseTable(table.String(), "other"); got != table || err != nil {
			t.Errorf("%s reads as %+v, %v", table, got, err)
		}
	}
	for text, want := range map[string]Table{"t": {"home", "t"}, "`a.b`": {"home", "a.b"}, "": {}, "db.": {}, "`t": {}} {
		if got, _ := ParseTable(text, "home"); got != want {
			t.Errorf("%q reads as %+v", text, got)
		}
	}
}

func FuzzScan(f *testing.F) {
	f.Add(newSample().batches("a", "b").batches("c").log, []byte{0, 1, 0, 1, 1})
	f.Add([]byte(magic+magic+"\x00\x00\x00\x00\xff\xff\xff\xff\xff\xff\xff\xff"), []byte{0, 0, 7, 1, 1})
	f.Fuzz(func(t *testing.T, log, meta []byte) {
		// A record with a right checksum around any meta reaches what the checksum otherwise guards.
		var e Encoder
		e.begin(kindBatches)
		e.record = append(e.record, meta...)
		s := sample{log: slices.Clone(log)}
		s.add(e.end(testID, len(e.record)))
		index, err := Scan(bytes.NewReader(s.log), int64(len(s.log)), testID)
		if err != nil {
			return
		}
		var at int64
		for _, r := range index.Damage {
			if r.Offset < at || r.Length <= 0 || r.Offset+r.Length > int64(len(s.log)) {
				t.Fatalf("damage %v in %d bytes", index.Damage, len(s.log))
			}
			at = r.Offset + r.Length
		}
		_ = index.Piece(0, index.End()).WriteData(io.Discard) // it may fail, but not panic
	})
}

func TestDamageAfterTheScanIsNeverPassedOn(t *testing.T) {
	s := newSample().batches("a", "b")
	index := scan(t, s.log)
	for at := index.records[0].meta.Offset; at < int64(len(s.log)); at++ {
		s.log[at] ^= 0x10
		if index.Piece(0, 2).WriteData(io.Discard) == nil || index.Piece(1, 2).WriteFrames(io.Discard) == nil {
			t.Errorf("byte %d was read as data", at)
		}
		if at >= index.records[0].frames.Offset && index.Piece(0, 2).WriteFrames(io.Discard) == nil {
			t.Errorf("byte %d was sent", at)
		}
		s.log[at] ^= 0x10
	}
}
