package soak

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

func TestASegmentThatLostItsMarkerShipsAndIsCounted(t *testing.T) {
	t.Parallel()
	db := chtest.NewDatabase(t)
	table := db.Create("t", "id UInt64")
	proxy := chtest.StartProxy(t, chtest.ProxyOptions{ClickHouse: db.URL, Config: byHand})
	proxy.Insert(table, "CSV", "1\n2\n").MustOK(t)
	proxy.Kill()
	markers, _ := filepath.Glob(filepath.Join(proxy.DataDir, "queues", "*", "open*"))
	if len(markers) != 1 || os.Rename(markers[0], filepath.Join(filepath.Dir(markers[0]), "sealed=flush,si")) != nil {
		t.Fatalf("could not damage the marker among %q", markers)
	}
	proxy.Start()
	proxy.Do(chtest.Request{Path: "/v1/flush"}).MustOK(t)
	if rows, status := db.Int("SELECT count() FROM "+table), proxy.Status().Tables[0]; rows != 2 || status.PossibleDuplicates == 0 {
		t.Fatalf("%d rows, status %+v", rows, status)
	}
}
