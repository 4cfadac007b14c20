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

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/format/export"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

const (
	sampleBytes = 16 << 10
	sampleRows  = 20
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
		err = nil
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

// Drop deletes an entry for good.
func (s *Shipper) Drop(id string) (report.Moved, error) {
	moved, err := s.store.Drop(id)
	if moved.Entries > 0 {
		s.log.Warn().Str("entry", id).Int64("rows", moved.Rows).Msg("dropped from quarantine")
	}
	return moved, err
}

// SetAside moves a table's oldest segment to quarantine, for an error that will never pass.
func (s *Shipper) SetAside(ctx context.Context, table segment.Table) (report.Moved, error) {
	w, err := s.workerOf(table)
	if err != nil {
		return report.Moved{}, err
	}
	if err := w.acquire(ctx); err != nil {
		return report.Moved{}, err
	}
	defer w.retryNow()
	defer w.release()
	head, err := w.queue.Take()
	if head == nil {
		return report.Moved{}, err
	}
	defer head.Close()
	progress := head.Progress()
	totals, err := head.Piece(progress.From, progress.End).Totals()
	if err != nil {
		return report.Moved{}, err
	}
	if totals.Batches == 0 {
		return report.Moved{}, head.Confirm(progress.End, 0)
	}
	var state report.Table
	w.trouble.fill(&state)
	reason := "an operator set these rows aside"
	if state.LastError != "" {
		reason += "; the last error was: " + state.LastError
	}
	if _, err := head.Reject(progress.End, rejectionOf(clickhouse.NewException(proto.ErrAborted, reason))); err != nil {
		return report.Moved{}, err
	}
	w.log.Warn().Int64("rows", totals.Rows).Msg("an operator moved rows to quarantine")
	w.succeeded()
	return report.Moved{Entries: 1, Rows: totals.Rows, Uncounted: totals.Uncounted}, nil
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
