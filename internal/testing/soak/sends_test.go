package soak

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

// send is an INSERT that reached the link.
type send struct {
	chtest.Seen
	// warnings counts the possible duplicates that the proxy logged under its query_id.
	warnings int
}

// sends are those that held one batch.
type sends []send

// announced returns how many possible duplicates of the batch were logged.
func (all sends) announced() (n int) {
	counted := map[string]bool{}
	for _, s := range all {
		if id := s.Params.Get("query_id"); !counted[id] {
			counted[id], n = true, n+s.warnings
		}
	}
	return n
}

func (all sends) String() string {
	var out strings.Builder
	for _, s := range all {
		fmt.Fprintf(&out, "\n\tsent %s as %s, through input() %t, %d possible duplicates logged",
			s.Time.Format("15:04:05.000"), s.Token(), strings.Contains(s.Query, "input("), s.warnings)
	}
	return out.String()
}

// sendsOf reads the bodies that the link saw, and matches them with the proxy's log.
func sendsOf(t *testing.T, proxy *chtest.Proxy, link *chtest.Link) map[int]sends {
	t.Helper()
	warnings := map[string]int{}
	for line := range strings.Lines(proxy.Log()) {
		var event struct {
			Message string `json:"message"`
			QueryID string `json:"query_id"`
		}
		if json.Unmarshal([]byte(line), &event) == nil && strings.HasPrefix(event.Message, "possible duplicate") {
			warnings[event.QueryID]++
		}
	}
	decoder, err := zstd.NewReader(nil)
	chtest.Must(t, err)
	defer decoder.Close()
	byBatch := map[int]sends{}
	for _, insert := range link.Inserts() {
		if insert.Token() == "" {
			continue
		}
		body, err := decoder.DecodeAll(insert.Body, nil)
		chtest.Must(t, err)
		for _, id := range marksIn(body) {
			if id.row == 0 {
				byBatch[id.batch] = append(byBatch[id.batch], send{insert, warnings[insert.Params.Get("query_id")]})
			}
		}
	}
	return byBatch
}
