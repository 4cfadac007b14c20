package native_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// A producer's SET is the hard case, since no server judges it.
const withProducer = "[[producers]]\nname = 'app'\ntoken = 'secret'\ntables = ['*.t']"

func (r *rig) dialAsProducer() session {
	r.t.Helper()
	s, err := r.dialAs(chtest.Account{User: "any", Password: "secret"}, r.NativeAddress)
	chtest.Must(r.t, err)
	return s
}

func TestIdleConnectionsDoNotKeepLongSettings(t *testing.T) {
	const connections, size = 100, 900 << 10
	r := newRig(t, withProducer)
	r.db.Create("t", "id UInt64")
	for range connections {
		chtest.Must(t, r.dialAsProducer().insert("t", 1, set("log_comment", strings.Repeat("x", size))))
	}
	_, rest, _ := strings.Cut(r.Get("/metrics").Text(), "\ngo_memstats_heap_alloc_bytes ")
	heap, err := strconv.ParseFloat(strings.Fields(rest)[0], 64)
	if chtest.Must(t, err); heap > connections*size {
		t.Errorf("%d idle connections hold %.0f bytes", connections, heap)
	}
}

func TestASessionsSettingsAreBounded(t *testing.T) {
	r := newRig(t, withProducer)
	r.db.Create("t", "id UInt64")
	s := r.dialAsProducer()
	// A short statement that names one parameter again and again.
	setMany := func() error {
		list := make([]string, 1000)
		for i := range list {
			list[i] = fmt.Sprintf("log_%d = {p:String}", i)
		}
		return s.exec("SET " + strings.Join(list, ", "))
	}
	s.run("SET param_p = '" + strings.Repeat("x", 200) + "'")
	refused(t, setMany(), proto.ErrTooManyBytes, "SET statements")
	s.run("SET param_p = '" + strings.Repeat("x", 20000) + "'")
	refused(t, setMany(), proto.ErrAccessDenied, "")
	chtest.Must(t, s.insert("t", 1))
}
