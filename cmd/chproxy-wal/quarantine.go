package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/chproxy-wal/chproxy-wal/internal/cli/client"
	"github.com/chproxy-wal/chproxy-wal/internal/cli/display"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

type quarantineCommand struct {
	client.Options
	List   quarantineList   `cmd:"" default:"withargs" help:"List the entries, oldest first."`
	Show   quarantineShow   `cmd:"" help:"Show an entry's reason and first rows."`
	Export quarantineExport `cmd:"" help:"Print an entry's rows."`
	Replay quarantineReplay `cmd:"" help:"Queue entries again, once their cause is mended."`
	Drop   quarantineDrop   `cmd:"" help:"Delete entries for good."`
}

func (quarantineCommand) Help() string {
	return `Example:

	chproxy-wal quarantine list
	chproxy-wal quarantine show ID
	chproxy-wal quarantine replay ID`
}

type quarantineList struct {
	jsonFlag
	Table string `placeholder:"DB.T" help:"Only this table's."`
}

func (quarantineList) Help() string {
	return `Example:

	chproxy-wal quarantine list --table logs.web --json | jq -r '.entries[].id'`
}

func (c *quarantineList) Run(parent *quarantineCommand) error {
	proxy, err := client.New(parent.Options)
	if err != nil {
		return err
	}
	list, err := proxy.Quarantine(context.Background(), c.Table)
	if err != nil {
		return err
	}
	return show(c.jsonFlag, list, func() { display.Quarantine(os.Stdout, list.Entries) })
}

type quarantineShow struct {
	jsonFlag
	ID string `arg:"" help:"The entry."`
}

func (quarantineShow) Help() string {
	return `Example:

	chproxy-wal quarantine show ID --json | jq -r .reason`
}

func (c *quarantineShow) Run(parent *quarantineCommand) error {
	proxy, err := client.New(parent.Options)
	if err != nil {
		return err
	}
	entry, err := proxy.Entry(context.Background(), c.ID)
	if err != nil {
		return err
	}
	return show(c.jsonFlag, entry, func() { display.Entry(os.Stdout, entry) })
}

type quarantineExport struct {
	ID string `arg:"" help:"The entry."`
}

func (quarantineExport) Help() string {
	return `Rows come as JSON lines; a verbatim batch or damaged bytes as they are. The entry stays.

Example:

	chproxy-wal quarantine export ID > rows.jsonl`
}

func (c *quarantineExport) Run(parent *quarantineCommand) error {
	proxy, err := client.New(parent.Options)
	if err != nil {
		return err
	}
	return proxy.Export(context.Background(), display.Data(os.Stdout), c.ID)
}

// selection is the entries that a command changes.
type selection struct {
	jsonFlag
	IDs   []string `arg:"" optional:"" name:"id" help:"The entries."`
	Table string   `placeholder:"DB.T" help:"All of this table's entries, in place of ids."`
}

func (s selection) Validate() error {
	if (len(s.IDs) == 0) == (s.Table == "") {
		return errors.New("give either ids or --table")
	}
	return nil
}

func (s selection) ids(proxy *client.Client, leave func(report.Entry) bool) ([]string, error) {
	if s.Table == "" {
		return s.IDs, nil
	}
	list, err := proxy.Quarantine(context.Background(), s.Table)
	var ids []string
	for _, entry := range slices.DeleteFunc(list.Entries, leave) {
		ids = append(ids, entry.ID)
	}
	return ids, err
}

// change stops at the first failure, and reports what was changed until then.
func (s selection) change(ids []string, verb string, one func(id string) (report.Moved, error)) (failure error) {
	var total report.Moved
	for _, id := range ids {
		moved, err := one(id)
		if err != nil {
			failure = fmt.Errorf("%s: %w", id, err)
			break
		}
		if moved.Entries == 0 {
			display.Line(os.Stderr, "%s is not in quarantine; it may have been replayed or dropped already.", id)
		}
		total.Entries += moved.Entries
		total.Rows += moved.Rows
		total.Uncounted += moved.Uncounted
	}
	return errors.Join(failure, show(s.jsonFlag, total, func() {
		say("%s %s, with %s.", verb, display.Count(total.Entries, "entry", "entries"), display.RowsAnd(total.Rows, total.Uncounted))
	}))
}

type quarantineReplay struct {
	selection
	client.Destination
}

func (quarantineReplay) Help() string {
	return `An entry is replayed once, however often you ask. What ClickHouse still refuses comes back to quarantine. --table passes over damaged bytes and rows that may have landed, and then exits 4.

Examples:

	chproxy-wal quarantine replay --table logs.web && chproxy-wal flush
	chproxy-wal quarantine replay --table logs.web --into logs.web_v2
	chproxy-wal quarantine replay ID --rename uid:user_id --rename legacy:`
}

func (c *quarantineReplay) Run(parent *quarantineCommand) error {
	proxy, err := client.New(parent.Options)
	if err != nil {
		return err
	}
	left := 0
	ids, err := c.ids(proxy, func(e report.Entry) bool {
		leave := e.MayHaveLanded || e.Kind == report.Damaged
		if leave {
			left++
		}
		return leave || e.Kind == report.Torn // never acknowledged, so nobody misses it
	})
	if err != nil {
		return err
	}
	err = c.change(ids, "Replayed", func(id string) (report.Moved, error) { return proxy.Replay(context.Background(), id, c.Destination) })
	if err == nil && left > 0 {
		return found(exitAttention, "left %s, damaged or perhaps stored already; they stay in quarantine", display.Count(left, "entry", "entries"))
	}
	return err
}

type quarantineDrop struct {
	selection
	Yes bool `help:"Confirm that all of --table's entries are to be deleted."`
}

func (quarantineDrop) Help() string {
	return `An entry may be the only copy of its rows.

Examples:

	chproxy-wal quarantine export ID > rows.jsonl && chproxy-wal quarantine drop ID
	chproxy-wal quarantine drop --table logs.web --yes`
}

func (c *quarantineDrop) Run(parent *quarantineCommand) error {
	proxy, err := client.New(parent.Options)
	if err != nil {
		return err
	}
	ids, err := c.ids(proxy, func(report.Entry) bool { return false })
	if err != nil {
		return err
	}
	if c.Table != "" && len(ids) > 0 && !c.Yes {
		return fmt.Errorf("this would delete %s for good; add --yes", display.Count(len(ids), "entry", "entries"))
	}
	return c.change(ids, "Dropped", func(id string) (report.Moved, error) { return proxy.Drop(context.Background(), id) })
}
