package main

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/cli/display"
	"github.com/chproxy-wal/chproxy-wal/internal/format/export"
	"github.com/chproxy-wal/chproxy-wal/segment"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

type dumpCommand struct {
	directoryFlags
	Table       string `required:"" placeholder:"DB.T" help:"The table."`
	VerbatimDir string `placeholder:"DIR" help:"Save verbatim batches that are not JSON lines here, a file each."`

	out     *bufio.Writer
	skipped int
}

func (dumpCommand) Help() string {
	return `Prints the rows oldest first, and changes nothing. ClickHouse reads them back as JSONEachRow, given date_time_input_format=best_effort. Exits 4 if damage or a verbatim batch had to be left out.

Example:

	chproxy-wal dump --data-dir /var/lib/chproxy-wal --table logs.web > web.jsonl`
}

func (c *dumpCommand) Run() error {
	cfg, err := c.load()
	if err != nil {
		return err
	}
	table, err := segment.ParseTable(c.Table, cmp.Or(cfg.ClickHouse.Database, "default"))
	if err != nil {
		return err
	}
	c.out = bufio.NewWriter(display.Data(os.Stdout))
	var pending []string
	damaged := false
	err = wal.Inspect(cfg.Storage.Dir, func(s wal.Found) error {
		if s.Area != wal.Pending {
			return nil
		}
		if s.Piece.Header == nil && len(s.Piece.Damage) > 0 {
			// Nothing says whose rows they were.
			damaged = true
			return nil
		}
		if name := s.Table.String(); !slices.Contains(pending, name) {
			pending = append(pending, name)
		}
		if s.Table != table {
			return nil
		}
		damaged = damaged || len(s.Piece.Damage) > 0
		return c.dump(s.Piece)
	})
	switch err = errors.Join(err, c.out.Flush()); {
	case err != nil:
		return err
	case damaged:
		return found(exitAttention, "damaged records were left out; `verify` shows where")
	case c.skipped > 0:
		return found(exitAttention, "left out %s in other formats; --verbatim-dir saves them", display.Count(c.skipped, "verbatim batch", "verbatim batches"))
	case !slices.Contains(pending, table.String()):
		display.Line(os.Stderr, "Nothing is pending for %s. Tables with pending rows: %v", table, pending)
	}
	return nil
}

func (c *dumpCommand) dump(piece segment.Piece) error {
	// Unlike an export, a dump promises JSON lines, which a verbatim batch need not be.
	return export.Each(c.out, piece, func(number int, batch segment.Meta, data io.Reader) error {
		if !slices.Contains([]string{"jsoneachrow", "jsonlines", "ndjson", "jsonl"}, strings.ToLower(batch.Statement.Format)) {
			return c.save(fmt.Sprintf("%s-%06d", piece.ID, number), batch.Statement, data)
		}
		lines := bufio.NewScanner(data)
		lines.Buffer(nil, batch.Size+1)
		for lines.Scan() {
			fmt.Fprintf(c.out, "%s\n", lines.Bytes()) // Flush reports a failed write
		}
		return lines.Err()
	})
}

func (c *dumpCommand) save(name string, statement *segment.Statement, data io.Reader) error {
	if c.VerbatimDir == "" {
		c.skipped++
		return nil
	}
	if err := os.MkdirAll(c.VerbatimDir, 0o700); err != nil {
		return err
	}
	// The format's name is its sender's text.
	file, err := os.Create(filepath.Join(c.VerbatimDir, name+"."+url.PathEscape(statement.Format)))
	if err != nil {
		return err
	}
	_, err = io.Copy(file, data)
	display.Line(os.Stderr, "%s: columns %v, settings %v", file.Name(), statement.Columns, statement.Settings)
	return errors.Join(err, file.Close())
}
