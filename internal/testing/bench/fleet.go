package main

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"
)

const (
	fleetSize = 20
	// mergedASecond is how many parts the server gets rid of in a second.
	mergedASecond = 5
	fleetLasts    = 90 * time.Second
)

// fleet has many proxies write to one table whose merges cannot keep up with a part a second from each.
// No setting caps merges by their number, so they are stopped, and the oldest parts dropped in their place.
func (b *bench) fleet(ctx context.Context) error {
	fmt.Println("  with a fixed interval")
	if err := b.runFleet(ctx, fleetLasts/2, "CHPROXY_WAL_SHIPPING_MAX_INTERVAL=1s"); err != nil {
		return err
	}
	fmt.Println("  with the defaults")
	return b.runFleet(ctx, fleetLasts)
}

func (b *bench) runFleet(ctx context.Context, length time.Duration, env ...string) error {
	tables, err := b.server.createTables(ctx, webLogs, 1)
	if err != nil {
		return err
	}
	table := tables[0]
	for _, sql := range []string{"ALTER TABLE %s MODIFY SETTING parts_to_delay_insert = 150, parts_to_throw_insert = 300", "SYSTEM STOP MERGES %s"} {
		if err := b.server.post(ctx, "/", fmt.Sprintf(sql, table)); err != nil {
			return err
		}
	}
	var proxies []*process
	for range fleetSize {
		proxy, err := b.startProxy(ctx, b.server.url, "", env...)
		if err != nil {
			return err
		}
		defer proxy.kill()
		proxies = append(proxies, proxy)
	}

	parts := fmt.Sprintf("FROM system.parts WHERE database = '%s' AND active AND rows > 0", b.server.database)
	const refusals = "(SELECT sum(value) FROM system.errors WHERE code = 252)"
	before, err := b.server.call(ctx, http.MethodPost, "/", "SELECT "+refusals)
	if err != nil {
		return err
	}
	row, ticks := webLogs.bodies(1, 0)[0], time.Tick(time.Second/mergedASecond)
	for tick := 1; tick <= int(length.Seconds())*mergedASecond; tick++ {
		<-ticks
		for _, proxy := range proxies {
			if err := proxy.post(ctx, webLogs.insertPath(table, synchronous), row); err != nil {
				return err
			}
		}
		oldest, err := b.server.call(ctx, http.MethodPost, "/", "SELECT name "+parts+" ORDER BY min_block_number LIMIT 1")
		if err == nil && oldest != "" {
			err = b.server.post(ctx, "/", fmt.Sprintf("ALTER TABLE %s DROP PART '%s'", table, oldest))
		}
		if err != nil {
			return err
		}
		if tick%(15*mergedASecond) == 0 {
			text, err := b.server.call(ctx, http.MethodPost, "/", fmt.Sprintf("SELECT count(), %s - %s %s", refusals, before, parts))
			if err != nil {
				return err
			}
			count, refused, _ := strings.Cut(text, "\t")
			fmt.Printf("    after %2d s: %3s parts, %s inserts refused with code 252 so far\n", tick/mergedASecond, count, refused)
		}
	}
	return nil
}
