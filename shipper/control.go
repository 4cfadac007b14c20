package shipper

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format/export"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

const (
	sampleBytes = 16 << 10
	sampleRows  = 20
	cutMark     = "… [cut here; an export has the whole row]"
)

// SetPaused stops or resumes a table's shipping. A pause returns once no INSERT is under way.
func (s *Shipper) SetPaused(table segment.Table, paused bool) error {
	if !paused {
		// A pause is for a migration.
		s.catalog.Invalidate()
	}
	saveErr := s.store.SetPaused(table, paused)
	w, err := s.workerOf(table)
	if err != nil {
		return err
	}
	w.retryNow()
	if saveErr != nil || !paused {
		return saveErr
	}
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	if w.acquire(ctx) != nil {
		return fmt.Errorf("%s is paused, but its last insert is still under way", table)
	}
	w.release()
	return nil
}

// Quarantine lists a table's entries, or all of them for "".
func (s *Shipper) Quarantine(table string) report.Quarantine {
	return report.Quarantine{Entries: slices.DeleteFunc(s.store.Quarantine(), func(e report.Entry) bool { return table != "" && e.Table != table })}
}

// Export writes an entry: rows as JSON lines, anything else as it came.
func (s *Shipper) Export(dst io.Writer, id string) error {
	_, err := s.export(dst, id)
	return err
}

func (s *Shipper) export(dst io.Writer, id string) (report.Entry, error) {
	return s.store.Read(id,
		func(piece segment.Piece) error { return export.Piece(dst, piece) },
		func(damaged io.Reader) error {
			_, err := io.Copy(dst, damaged)
			return err
		})
}

var errSampleFull = errors.New("the sample is full")

type sample struct{ text []byte }

func (s *sample) Write(p []byte) (int, error) {
	n := min(len(p), sampleBytes-len(s.text))
	if s.text = append(s.text, p[:n]...); n < len(p) {
		return n, errSampleFull
	}
	return n, nil
}

// Entry returns an entry with its first rows.
func (s *Shipper) Entry(id string) (report.EntryDetail, error) {
	var first sample
	entry, err := s.export(&first, id)
	if errors.Is(err, errSampleFull) {
		if err = nil; !bytes.HasSuffix(first.text, []byte("\n")) {
			first.text = append(first.text, cutMark...)
		}
	}
	detail := report.EntryDetail{Entry: entry, Sample: []string{}}
	for line := range bytes.Lines(first.text) {
		if len(detail.Sample) == sampleRows || entry.Kind == report.Damaged || entry.Kind == report.Torn {
			break
		}
		detail.Sample = append(detail.Sample, strings.ToValidUTF8(strings.TrimRight(string(line), "\r\n"), "\uFFFD"))
	}
	return detail, err
}

// Replay puts an entry at the end of its queue. rename maps its columns to the table's, or to ""
// to leave one out. An entry that is gone moves nothing.
func (s *Shipper) Replay(id string, rename map[string]string) (report.Moved, error) {
	moved, err := s.store.Replay(id, rename)
	if moved.Entries > 0 {
		s.log.Info().Str("entry", id).Int64("rows", moved.Rows).Msg("replayed from quarantine")
	}
	return moved, err
}

// ReplayInto is Replay into another table, which must exist.
func (s *Shipper) ReplayInto(ctx context.Context, id string, into segment.Table, rename map[string]string) (report.Moved, error) {
	if err := s.checkExists(ctx, into); err != nil {
		return report.Moved{}, err
	}
	moved, err := s.store.ReplayInto(id, into, rename)
	if moved.Entries > 0 {
		s.log.Info().Str("entry", id).Stringer("into", into).Int64("rows", moved.Rows).Msg("replayed from quarantine")
	}
	return moved, err
}

// checkExists keeps rows from being moved into the queue of a mistyped name.
func (s *Shipper) checkExists(ctx context.Context, table segment.Table) error {
	_, err := s.catalog.Refresh(ctx, table)
	return err
}

// Drop deletes an entry for good.
func (s *Shipper) Drop(id string) (report.Moved, error) {
	moved, err := s.store.Drop(id)
	if moved.Entries > 0 {
		s.log.Warn().Str("entry", id).Int64("rows", moved.Rows).Msg("dropped from quarantine")
	}
	return moved, err
}

// Resend queues again a table's retained pieces that were confirmed within the period, or all for 0.
func (s *Shipper) Resend(table segment.Table, period time.Duration) (report.Moved, error) {
	s.catalog.Invalidate()
	moved, err := s.store.Resend(table, period)
	if moved.Entries > 0 {
		s.log.Info().Stringer("table", table).Int64("rows", moved.Rows).Msg("resending retained segments")
	}
	return moved, err
}
