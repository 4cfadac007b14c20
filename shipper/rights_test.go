package shipper_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

func TestDataIsNeverRunAsSQL(t *testing.T) {
	const token = "a-long-enough-token"
	r := newRig(t, dedup, "[[producers]]\nname = 'p'\ntoken = '"+token+"'\ntables = ['*.t']\n",
		"CREATE TABLE private ENGINE = Log AS SELECT 'NOT-FOR-YOU' AS s")
	reply := r.proxy.Do(chtest.Request{
		Params: chtest.Params("query", "INSERT INTO "+r.table+" FORMAT Protobuf", "compatibility", "22.3"),
		Header: http.Header{"Authorization": {"Bearer " + token}},
		Body: "SETTINGS format_schema_source='query', format_schema='SELECT toUInt8(s) FROM " + r.db.Name + ".private', " +
			"format_schema_message_name='M'\n\x01\x00",
	})
	if reply.OK() || strings.Contains(reply.Text(), "NOT-FOR-YOU") {
		t.Fatal(reply)
	}
}
