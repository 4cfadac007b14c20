package main

import (
	"github.com/chproxy-wal/chproxy-wal/internal/cli/display"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

type verifyCommand struct {
	directoryFlags
	jsonFlag
}

func (verifyCommand) Help() string {
	return `Reads every pending, retained and quarantined segment, and changes nothing. Exits 4 if it finds damage that is not in quarantine yet. An unfinished last write is not damage: it was never acknowledged.

Example:

	chproxy-wal verify --data-dir /var/lib/chproxy-wal`
}

type verification struct {
	Segments        int      `json:"segments"`
	PendingRows     int64    `json:"pending_rows"`
	QuarantinedRows int64    `json:"quarantined_rows"`
	RetainedRows    int64    `json:"retained_rows"`
	TornBytes       int64    `json:"torn_bytes"`
	Damage          []damage `json:"damage"`
}

type damage struct {
	Table  string `json:"table"`
	File   string `json:"file"`
	Offset int64  `json:"offset"`
	Length int64  `json:"length"`
}

func (v *verification) add(segment wal.Found) error {
	totals, err := segment.Piece.Totals()
	rows := map[string]*int64{wal.Pending: &v.PendingRows, wal.Quarantined: &v.QuarantinedRows, wal.Retained: &v.RetainedRows}
	*rows[segment.Area] += totals.Rows
	v.Segments++
	v.TornBytes += segment.Torn
	for _, r := range segment.Piece.Damage {
		v.Damage = append(v.Damage, damage{segment.Table.String(), segment.Path, r.Offset, r.Length})
	}
	return err
}

func (v *verification) print() {
	for _, d := range v.Damage {
		say("%s: %d damaged bytes at offset %d of %s", d.Table, d.Length, d.Offset, d.File)
	}
	if v.TornBytes > 0 {
		say("%s of unfinished writes were never acknowledged; the next start clears them away.", display.Bytes(v.TornBytes))
	}
	say("Read %s. Intact: %s pending, %d in quarantine, %d retained.",
		display.Count(v.Segments, "segment", "segments"), display.Rows(v.PendingRows), v.QuarantinedRows, v.RetainedRows)
}

func (c *verifyCommand) Run() error {
	cfg, err := c.load()
	if err != nil {
		return err
	}
	result := verification{Damage: []damage{}}
	if err := wal.Inspect(cfg.Storage.Dir, result.add); err != nil {
		return err
	}
	if err := show(c.jsonFlag, result, result.print); err != nil || len(result.Damage) == 0 {
		return err
	}
	return found(exitAttention, "found damage; `serve` or `drain` ships the intact rows and keeps the damaged bytes in quarantine")
}
