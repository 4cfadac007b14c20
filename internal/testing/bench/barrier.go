package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

const readBackClients = 16

// keptClient reuses its connections, as an application's does.
var keptClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: readBackClients, IdleConnTimeout: 2 * time.Second}}

func (e endpoint) query(ctx context.Context, sql string) (string, error) {
	r, err := e.request(ctx, http.MethodPost, "/?"+synchronous, sql)
	if err != nil {
		return "", err
	}
	reply, err := keptClient.Do(r)
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err == nil && reply.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s answered %d: %.500s", e.url, reply.StatusCode, text)
	}
	return strings.TrimSpace(string(text)), err
}

// reads times one client's small SELECT, which goes each way in turn so that all share the machine's noise.
// Nothing is pending for its table: first since no table has rows queued, then while another one has.
func (b *bench) reads(ctx context.Context) error {
	tables, err := b.server.createTables(ctx, webLogs, 2)
	if err != nil {
		return err
	}
	waiting, err := b.startProxy(ctx, b.server.url, "")
	if err != nil {
		return err
	}
	defer waiting.kill()
	plain, err := b.startProxy(ctx, b.server.url, "", "CHPROXY_WAL_BARRIERS_READS=false")
	if err != nil {
		return err
	}
	defer plain.kill()
	row := webLogs.bodies(1, 0)[0]
	if err := b.server.post(ctx, webLogs.insertPath(tables[0], synchronous), row); err != nil {
		return err
	}

	ways := []endpoint{b.server.endpoint, plain.endpoint, waiting.endpoint}
	for _, state := range []string{"no rows queued", "rows queued for another table"} {
		times := make([][]time.Duration, len(ways))
		for deadline, n := time.Now().Add(b.Duration), 0; n < len(ways) || time.Now().Before(deadline); n++ {
			// Each round starts one further on, so that no way always follows the same one.
			way, began := (n+n/len(ways))%len(ways), time.Now()
			if _, err := ways[way].query(ctx, "SELECT max(bytes) FROM "+tables[0]); err != nil {
				return err
			}
			times[way] = append(times[way], time.Since(began))
		}
		fmt.Printf("  %s\n", state)
		for way, name := range []string{"direct", "proxy, barriers off", "proxy"} {
			slices.Sort(times[way])
			fmt.Printf("    %-20s median %s, mean %s, of %d\n", name, milliseconds(quantile(times[way], 0.5)), milliseconds(mean(times[way])), len(times[way]))
		}
		fmt.Printf("    the barrier adds %.1f%% at the median, and %.1f%% on average\n",
			100*(quantile(times[2], 0.5).Seconds()/quantile(times[1], 0.5).Seconds()-1), 100*(mean(times[2]).Seconds()/mean(times[1]).Seconds()-1))

		// A pause keeps the row queued.
		for _, proxy := range ways[1:] {
			if err := proxy.post(ctx, "/v1/tables/"+tables[1]+"/pause", ""); err != nil {
				return err
			}
			if err := proxy.post(ctx, webLogs.insertPath(tables[1], synchronous), row); err != nil {
				return err
			}
		}
	}
	return nil
}

func mean(times []time.Duration) (sum time.Duration) {
	for _, d := range times {
		sum += d
	}
	return sum / time.Duration(len(times))
}

// readBack has clients that each insert a row and select it, as an ORM does. A row that is not found is an error.
func (b *bench) readBack(ctx context.Context) error {
	proxy, err := b.startProxy(ctx, b.server.url, "")
	if err != nil {
		return err
	}
	defer proxy.kill()
	var direct float64
	for _, way := range []struct {
		name string
		endpoint
	}{{"direct", b.server.endpoint}, {"chproxy-wal", proxy.endpoint}} {
		tables, err := b.server.createTables(ctx, shape{columns: "service UInt64, ts DateTime DEFAULT now()"}, 1)
		if err != nil {
			return err
		}
		var rows atomic.Int64
		clients, ctx := errgroup.WithContext(ctx)
		began := time.Now()
		for range readBackClients {
			clients.Go(func() (err error) {
				for err == nil && time.Since(began) < b.Duration {
					err = way.insertAndFind(ctx, tables[0], rows.Add(1))
				}
				return err
			})
		}
		if err := clients.Wait(); err != nil {
			return err
		}
		perSecond := float64(rows.Load()) / time.Since(began).Seconds()
		if direct == 0 {
			direct = perSecond
		}
		fmt.Printf("  %-12s %6.0f rows/s inserted and read back by %d clients, %.2f×\n", way.name, perSecond, readBackClients, perSecond/direct)
	}
	return nil
}

func (e endpoint) insertAndFind(ctx context.Context, table string, id int64) error {
	if _, err := e.query(ctx, fmt.Sprintf("INSERT INTO %s (service) VALUES (%d)", table, id)); err != nil {
		return err
	}
	found, err := e.query(ctx, fmt.Sprintf("SELECT count() FROM %s WHERE service = %d", table, id))
	if err == nil && found != "1" {
		err = fmt.Errorf("%s finds row %d %s times", e.url, id, found)
	}
	return err
}
