package main

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

var errCrash = errors.New("the consumer died")

// mortal dies in place of its nth commit.
type mortal struct {
	Partition
	n int
}

func (m *mortal) Commit(at Checkpoint) error {
	if m.n--; m.n == 0 {
		return errCrash
	}
	return m.Partition.Commit(at)
}

// lossy drops the first reply, after the proxy has stored its rows.
type lossy struct{ lost bool }

func (l *lossy) RoundTrip(r *http.Request) (*http.Response, error) {
	reply, err := http.DefaultTransport.RoundTrip(r)
	if err == nil && !l.lost {
		l.lost = true
		return nil, errors.Join(errors.New("the reply was lost"), reply.Body.Close())
	}
	return reply, err
}

func TestEachMessageLandsOnceWhateverDies(t *testing.T) {
	db := chtest.NewDatabase(t)
	table := db.Create("t", "id UInt64")
	proxy := chtest.StartProxy(t, chtest.ProxyOptions{ClickHouse: db.URL})
	file, lines := filePartition(filepath.Join(t.TempDir(), "orders-0")), []string{}
	produce := func(more ...string) {
		lines = append(lines, more...)
		if err := os.WriteFile(string(file), []byte(strings.Join(lines, "\n")+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	grow := func() { produce(fmt.Sprintf(`{"id":%d}`, len(lines)), fmt.Sprintf(`{"id":%d}`, len(lines)+1)) }
	route := fmt.Sprintf("%s/v1/insert/%s?%s", proxy.URL, table, chtest.Params("user", db.User, "password", db.Password).Encode())
	c := Consumer{URL: route, Client: &http.Client{Transport: &lossy{}}, BatchSize: 100}

	// The first commit comes before the insert, the second after its ack.
	for _, fatal := range []int{1, 2} {
		grow()
		c.Partition = &mortal{file, fatal}
		if _, err := c.Step(t.Context()); !errors.Is(err, errCrash) {
			t.Fatalf("commit %d: %v", fatal, err)
		}
		grow()
		proxy.Restart()
		c.Partition = file
		for {
			if n, err := c.Step(t.Context()); err != nil {
				t.Fatal(err)
			} else if n == 0 {
				break
			}
		}
	}
	proxy.Flush()
	if got := db.SQL("SELECT arraySort(groupArray(id)) FROM t"); got != "[0,1,2,3,4,5,6,7]" {
		t.Errorf("the table holds %s", got)
	}

	produce(`{"id":"eight"}`)
	if _, err := c.Step(t.Context()); err == nil || !strings.Contains(err.Error(), "eight") {
		t.Errorf("a bad message gives %v", err)
	}
	if at, err := file.Load(); err != nil || at.Next != 8 {
		t.Errorf("without an ack the checkpoint is %+v, %v", at, err)
	}
}
