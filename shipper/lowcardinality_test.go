package shipper_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

const labelled = `(id UInt64, one LowCardinality(String), maybe LowCardinality(Nullable(String)), list Array(LowCardinality(String)),
	pairs Map(LowCardinality(String), String), either Variant(LowCardinality(String), Map(String, UInt8)),
	size UInt64 MATERIALIZED length(one)) ENGINE = MergeTree ORDER BY (one, id) ` + chtest.Dedup

// postLabelled sends the table t, and directly the table direct, enough rows for insert.PlainStrings.
func (r *rig) postLabelled(first int) {
	r.Helper()
	for batch := range 2 {
		var rows strings.Builder
		for id := first + batch*1500; id < first+(batch+1)*1500; id += 2 {
			fmt.Fprintf(&rows, `{"id":%d,"one":"a%d","maybe":"","list":["x",""],"pairs":{"k%[2]d":"v"},"either":"text"} {"id":%d,"maybe":null}`, id, id%7, id+1)
		}
		r.post(rows.String())
		r.db.Insert("direct", "JSONEachRow", rows.String()).MustOK(r)
	}
}

func (r *rig) expectSameAsDirect() {
	r.Helper()
	r.proxy.Flush()
	const digest = "SELECT count(), countIf(maybe IS NULL), sum(cityHash64(toString((*, size, variantType(either))))) FROM "
	r.expectQuery(digest+"t", r.db.SQL(digest+"direct"))
	r.expectCounts(0, 0)
}

func readsPlainStrings(s chtest.Seen) bool {
	return s.IsInsert() && strings.Contains(s.Query, "`one` String")
}

func TestManyLowCardinalityValuesAreReadAsStringsAndStoredAlike(t *testing.T) {
	onBothPaths(t, func(t *testing.T, newRig rigMaker) {
		r := newRig(t, labelled, "", "CREATE TABLE direct "+labelled)
		r.postLabelled(0)
		r.expectSameAsDirect()
		if inserts := r.link.Inserts(); !readsPlainStrings(inserts[len(inserts)-1]) {
			t.Fatalf("got %s", inserts[len(inserts)-1].Query)
		}
	})
}

func TestAnAccountWithoutInputLosesOnlyTheSpeed(t *testing.T) {
	r := newRig(t, labelled, "", "CREATE TABLE direct "+labelled)
	r.link.OnInsert(denyInput)
	r.postLabelled(0)
	r.expectSameAsDirect()
	if log := r.proxy.Log(); strings.Contains(log, "is not noticed") {
		t.Fatalf("a typed header notices it:\n%s", log)
	}
}

func TestARepeatKeepsItsTokenWhenTheServerRefusesToReadStrings(t *testing.T) {
	r := newRig(t, labelled, "", "CREATE TABLE direct "+labelled)
	r.link.OnRequest(closeRecords(relay))
	r.postLabelled(0)
	r.landInDoubt(3000)
	r.link.OnRequest(closeRecords(func(s chtest.Seen) chtest.Fate {
		if readsPlainStrings(s) {
			return chtest.Fate{Reply: chtest.Exception(500, 161, "TOO_MANY_COLUMNS")}
		}
		return chtest.Fate{}
	}))
	r.proxy.Start()
	r.expectSameAsDirect()

	before := len(r.link.Inserts())
	r.postLabelled(3000)
	r.expectSameAsDirect()
	if inserts := r.link.Inserts()[before:]; len(inserts) != 1 || readsPlainStrings(inserts[0]) {
		t.Fatalf("the next piece took %d INSERTs", len(inserts))
	}
}
