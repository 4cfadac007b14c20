package httpapi_test

import (
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

func TestDefaultsGetTheRequestsUserAndQueryID(t *testing.T) {
	r := newRig(t, "")
	r.db.SQL("ALTER TABLE t ADD COLUMN who String DEFAULT currentUser(), ADD COLUMN query String DEFAULT queryID()")
	send := func(path, body string, params ...string) chtest.Reply {
		return r.Do(chtest.Request{Path: path, Params: chtest.Params(params...), Header: chtest.Writer.Header(), Body: body}).MustOK(t)
	}
	send("/", "INSERT INTO "+r.table+" (id) VALUES (1)", "query_id", "given")
	made := send("/", "INSERT INTO "+r.table+" (id) VALUES (2)").Header.Get("X-ClickHouse-Query-Id")
	send("/v1/insert/"+r.table, `{"id":3}`, "format", "json")
	r.holds("SELECT who, if(id = 3, toString(length(query)), query) FROM t ORDER BY id", "('writer','given'),('writer','"+made+"'),('writer','36')")
}

func TestParametersArePartOfARequestsContent(t *testing.T) {
	r := newRig(t, "[[tables]]\nmatch = '$db.t'\nkey_by_content = true")
	for _, n := range []string{"1", "2", "1"} {
		went(t, r.post("INSERT INTO t (id) VALUES ({n:UInt64})", "param_n", n), "transcoded")
	}
	r.hasIDs(1, 2)
}

func TestTheSessionsTimeZoneHoldsAtDeliveryToo(t *testing.T) {
	r := newRig(t, "")
	r.db.Create("plain", "at DateTime")
	r.db.Create("viewed", "at DateTime")
	r.db.SQL("CREATE MATERIALIZED VIEW v TO t AS SELECT toString(toDateTime(0)) AS s FROM viewed")
	for _, zone := range []string{"Asia/Tokyo", "Asia/Kolkata"} {
		for _, table := range []string{"plain", "viewed"} {
			went(t, r.Insert(table, "CSV", "1970-01-02 00:00:00\n", "session_timezone", zone), "transcoded")
		}
	}
	r.holds("SELECT s FROM t ORDER BY s", "('1970-01-01 05:30:00'),('1970-01-01 09:00:00')")
	r.holds("SELECT arraySort(groupArray(toUInt32(at))), uniqExact(_part) FROM plain", "([54000,66600],1)")
}

func TestRowsOfTheNewerTypesFollowAnAlter(t *testing.T) {
	r := newRig(t, "")
	r.db.Create("n", "id UInt8, j JSON(a.b UInt8, SKIP REGEXP 'x.*'), v Array(Variant(String, UInt64)), d Dynamic, "+
		"t Time64(1), q QBit(BFloat16, 2), e UInt8 DEFAULT id + 1")
	went(t, r.Insert("n", "JSONEachRow", `{"id":1,"j":{"a":{"b":2},"x1":0},"v":[3,"c"],"d":{"k":[4]},"t":"01:02:03.5","q":[1,2.5]}`), "transcoded")
	r.db.SQL("ALTER TABLE n MODIFY COLUMN id UInt16, MODIFY COLUMN e UInt16 DEFAULT 0")
	r.holds("SELECT id, toString(j), v, dynamicType(d), t, q, e FROM n", `(1,'{"a":{"b":2}}',[3,'c'],'Tuple(k Array(Int64))','01:02:03.5',[1,2.5],2)`)
}
