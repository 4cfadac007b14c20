package ingest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/budget"
	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/segment"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

const (
	// A stream's batch is cut at this size, or so long after its first row.
	streamBatchBytes = 1 << 20
	streamBatchDelay = 100 * time.Millisecond
	// fullLogRetry is how often a stream tries a full log again.
	fullLogRetry = 200 * time.Millisecond
)

// StreamOptions describe a body that may never end.
type StreamOptions struct {
	Source io.Reader
	// Interrupter is that of an insert's Source.
	Interrupter budget.Interrupter
	// Encoding is how Source is compressed. See body.Options.
	Encoding string
	// Name lets a later request resume the stream. It may be empty.
	Name string
	// Stop, once closed, ends the stream after the whole rows that it has read are stored.
	Stop <-chan struct{}
}

// Resume says where the body of a named stream begins.
type Resume struct {
	// From is the number of the stream's rows that come before the body. HasFrom says that the
	// sender gave it.
	From    int64
	HasFrom bool
	// Acked is the number of rows that the sender has had acks for. The log may have forgotten them.
	Acked int64
}

// Reporter tells a stream's sender how far it has got. Its methods must not wait for the sender.
type Reporter interface {
	// Start says that the stream is accepted, with reports that must reach the sender. Only its
	// first call counts.
	Start(first ...report.Progress)
	// Post implies Start. A report may replace an earlier one that has not been sent yet.
	Post(report.Progress)
}

// Stream stores a body as a series of batches, and reports each one when it is on disk.
type Stream struct {
	insert   *CarefulInsert
	feed     *feed
	rows     sorter
	sender   budget.Sender
	memory   budget.Share
	reporter Reporter
	stop     <-chan struct{}

	// name is zero for a stream that has none.
	name segment.Key
	// salt is the table's when the stream was opened.
	salt string
	// position is the log's count of the stream's rows when we last saw it. It is less than
	// progress.Rows only where the log has forgotten rows that were acknowledged.
	position int64
	// gapEnd is where the rows that the log lacks end. It is math.MaxInt64 unless the stream is
	// storing again rows that were lost to damage.
	gapEnd int64
	// progress is what the next report says.
	progress report.Progress
	// consumed is how much of the body has been parsed.
	consumed int64

	// batch is the open batch, or nil. It began at the offset batchAt and the time batchBegan, and
	// is cut at maxBatchBytes or when due fires.
	batch         *segment.Batch
	batchAt       int64
	batchBegan    time.Time
	maxBatchBytes int
	due           <-chan time.Time
}

func streamKey(name string) segment.Key { return segment.NewKey("stream", name) }

// Position returns the number of rows that the log holds of the named stream, up to any that it has lost.
// It is 0 while the disk fails.
func (in *CarefulInsert) Position(name string) int64 {
	key, err := in.core.scopedKey(context.Background(), in.queue, streamKey(name))
	if err != nil {
		return 0
	}
	return in.queue.Position(key)
}

// OpenStream reads nothing yet. The caller must close the stream.
func (in *CarefulInsert) OpenStream(ctx context.Context, o StreamOptions) (_ *Stream, err error) {
	s := &Stream{
		insert: in, rows: sorter{options: in.options},
		stop: o.Stop, gapEnd: math.MaxInt64, progress: report.Progress{DryRun: in.options.DryRun},
	}
	s.sender.Reset(o.Source, o.Interrupter)
	s.memory = in.core.memory.Work.Share(&s.sender)
	s.rows.reserve = func() error { return s.memory.Wait(ctx, s.held(), growTimeout) }
	if o.Name != "" {
		if s.name, err = in.core.scopedKey(ctx, in.queue, streamKey(o.Name)); err != nil {
			return nil, err
		}
		s.salt = in.core.scopes.Salt(in.table)
	}
	// Several batches must fit the quota at once, however small it is.
	st := in.who.state
	quota := st.Storage.MaxDisk
	quota = min(quota, cmp.Or(st.Table(in.table.String()).MaxDisk, st.Storage.MaxDiskPerTable, quota))
	s.maxBatchBytes = int(min(streamBatchBytes, quota/8))

	s.rows.options.Reader.StopAtBad = !in.options.Quarantine && !in.options.DryRun
	// In a log, a stray byte says nothing about the lines around it.
	s.rows.options.Reader.NonUTF8IsBad = true
	if err := s.rows.start(in.schema); err != nil {
		return nil, err
	}
	if s.feed, err = newFeed(ctx, &s.sender, o.Encoding, in.core.memory.Work.Share(&s.sender)); err != nil {
		return nil, err
	}
	return s, nil
}

// Run reads the body to its end or to an error, and stores the whole rows that came before either.
// It returns the last report, which it has not posted.
func (s *Stream) Run(ctx context.Context, from Resume, reporter Reporter) (report.Progress, error) {
	s.reporter = reporter
	err := s.resume(from)
	if err == nil {
		s.feed.start()
		err = s.readAll(ctx)
	}
	if _, failure := s.commit(ctx); failure != nil {
		err = failure
	}
	in := s.insert
	if wait := in.tableOptions().WaitForDelivery; err == nil && wait > 0 && !in.options.DryRun {
		if b, ok := in.core.store.Barrier(in.table); ok {
			pass(ctx, wait.Std(), b)
		}
	}
	return s.progress, err
}

// Close frees the stream's memory. It waits for a read of the source that is under way, so the
// caller must see to it that the read ends.
func (s *Stream) Close() {
	s.rows.dropBad()
	s.memory.Shrink(0)
	s.feed.close()
}

func (s *Stream) isNamed() bool { return s.name != segment.Key{} }

// resume skips the rows of a named stream that are stored already, and tells the sender their number.
func (s *Stream) resume(r Resume) error {
	if !s.isNamed() {
		// Start is put off for a moment, so that a short, bad body can still be refused outright.
		s.due = time.After(streamBatchDelay)
		return nil
	}
	end, _, err := s.insert.queue.Missing(s.name, math.MaxInt64)
	if err != nil {
		return err
	}
	s.progress.Rows = max(end, r.Acked)
	switch rows := s.progress.Rows; {
	case rows > 0 && !r.HasFrom:
		// Some senders repeat their rows and some go on, so a guess would lose or double rows.
		return Conflict.Errorf("this stream has %d rows already: add from=0 if the body repeats them, or from=%[1]d if it follows them", rows)
	case r.From > rows:
		return Conflict.Errorf("from=%d would leave a gap: this stream has %d rows. If more were acknowledged, "+
			"it has been forgotten since; say how many with acked=", r.From, rows)
	}
	if err := s.skipStored(r.From, max(r.From, r.Acked)); err != nil {
		return err
	}
	s.reporter.Start(s.progress)
	return nil
}

// skipStored goes on from the row numbered at, which is next in the body, to the first row that the
// log lacks and that is not before the row numbered least.
func (s *Stream) skipStored(at, least int64) (err error) {
	if s.position, s.gapEnd, err = s.insert.queue.Missing(s.name, least); err != nil {
		return err
	}
	// No offset in the body is known for the new count.
	s.progress.Rows, s.progress.Bytes = max(s.position, least), 0
	s.rows.reader.Skip(s.progress.Rows - at)
	return nil
}

// rowsToGapEnd is how many more rows the open batch may take.
func (s *Stream) rowsToGapEnd() int64 {
	left := s.gapEnd - s.progress.Rows
	if s.batch != nil {
		left -= int64(s.batch.Rows)
	}
	if s.rows.options.Quarantine {
		left -= int64(s.rows.badCount)
	}
	return left
}

// readAll returns nil at the body's regular end. It may leave a batch open.
func (s *Stream) readAll(ctx context.Context) error {
	for {
		select {
		case part := <-s.feed.parts:
			s.rows.text.Add(part.text)
			s.feed.taken <- struct{}{}
			// Only a body that ended properly ends its last row.
			final := errors.Is(part.err, io.EOF)
			if err := s.parse(ctx, final); err != nil || final {
				return s.rows.refusal(err)
			} else if part.err != nil {
				return part.err
			}
		case <-s.due:
			if err := s.cut(ctx); err != nil {
				return err
			}
			s.reporter.Start()
			// A stream that has gone quiet may stay so, and should hold little meanwhile.
			s.rows.text.Shrink()
			s.memory.Shrink(s.rows.held())
		case <-s.stop:
			return ErrShuttingDown
		}
	}
}

// parse takes the whole rows that have arrived. An error ends the stream.
func (s *Stream) parse(ctx context.Context, final bool) error {
	schema, err := s.insert.lookUp(ctx)
	if err == nil {
		err = s.useSchema(ctx, schema)
	}
	if err != nil {
		return err
	}
	for refreshed := false; ; {
		s.rows.reader.LimitChunks(s.rowsToGapEnd())
		chunk, unreadable := s.rows.text.Next(final, time.Now())
		if !refreshed && misfits(chunk, unreadable) {
			refreshed = true
			if fresh := s.insert.newerSchema(ctx); fresh != nil {
				s.rows.text.Undo()
				if err := s.useSchema(ctx, fresh); err != nil {
					return err
				}
				continue
			}
		}
		if s.batch == nil && chunk.Rows+len(chunk.Bad) > 0 {
			s.batch, s.batchBegan, s.due = segment.NewBatch(), time.Now(), time.After(streamBatchDelay)
		}
		s.consumed += int64(chunk.Used)
		s.rows.take(chunk, s.batch)
		switch {
		case unreadable != nil:
			return unreadable
		case s.rows.seenEnough(), s.rows.options.Reader.StopAtBad && s.rows.badCount > 0:
			return s.rows.refusal(nil)
		case s.isFull() || !s.memory.Grow(roundUp(s.held())):
			// When memory is short, storing the batch is better than waiting with it.
			if err := s.cut(ctx); err != nil {
				return err
			}
		}
		if err := s.rows.reserve(); err != nil || chunk.Used == 0 {
			return err
		}
	}
}

func (s *Stream) held() int64 { return s.rows.held() + batchMemory(s.batch) }

func (s *Stream) isFull() bool {
	if s.batch == nil {
		return false
	}
	// Text counts too, since the sender keeps it until the ack.
	bad := s.rows.bad
	return s.rowsToGapEnd() <= 0 || s.batch.Size >= s.maxBatchBytes || bad != nil && bad.Size >= s.maxBatchBytes || s.consumed-s.batchAt >= streamBatchBytes
}

// useSchema goes on under the given schema. The rows read so far are stored under the old one.
func (s *Stream) useSchema(ctx context.Context, schema *catalog.Table) error {
	if schema == s.insert.schema {
		return nil
	}
	if err := s.cut(ctx); err != nil {
		return err
	}
	s.insert.schema = schema
	s.rows.reader.SetSchema(schema.Schema)
	return nil
}

// cut commits the open batch and tells the sender.
func (s *Stream) cut(ctx context.Context) error {
	advanced, err := s.commit(ctx)
	if advanced {
		s.reporter.Post(s.progress)
		s.progress.BadRows = nil
	}
	if advanced && s.progress.Rows >= s.gapEnd {
		return s.skipStored(s.progress.Rows, s.progress.Rows)
	}
	return err
}

// commit stores the open batch. After an error the batch is gone, and the stream must end.
func (s *Stream) commit(ctx context.Context) (advanced bool, err error) {
	if s.due = nil; s.batch == nil {
		return false, nil
	}
	setAside := 0
	// Without quarantine, bad rows are kept for the refusal.
	if s.rows.options.Quarantine {
		setAside = s.rows.badCount
		defer s.rows.dropBad()
	}
	defer func() {
		s.batch.Release()
		s.batch, s.batchAt = nil, s.consumed
		s.memory.Shrink(s.rows.granted + int64(s.rows.text.Held()))
	}()
	reach := s.progress.Rows + int64(s.batch.Rows+setAside)
	if reach == s.progress.Rows {
		return false, nil
	}
	if !s.rows.options.DryRun {
		if err := s.store(ctx, reach); err != nil {
			return false, err
		}
	}
	s.progress.Rows = reach
	if s.isNamed() {
		s.progress.Bytes, s.progress.InArray = s.consumed, s.rows.reader.InArray()
	}
	if setAside > 0 {
		s.progress.Quarantined, s.progress.BadRows = s.progress.Quarantined+int64(setAside), s.rows.firstBad
	}
	return true, nil
}

// store writes the bad rows and the open batch, which take the stream to reach rows.
func (s *Stream) store(ctx context.Context, reach int64) error {
	in := s.insert
	// A stream can outlast the configuration and the server's approval, but not its caller's rights.
	if in.who.state != in.core.state.Load() || in.core.expired(&in.admission) {
		if err := in.admit(in.table); err != nil {
			return err
		}
	}
	in.core.awaitConflicts(ctx, in.table)
	origin := ""
	if s.isNamed() {
		if salt := in.core.scopes.Salt(in.table); salt != s.salt {
			// The table was emptied or replaced. Under its name the stream would vouch for rows that are gone.
			s.name, s.salt, s.gapEnd = segment.Key(segment.NewID()), salt, math.MaxInt64
		}
		// The position is 0 again if the stream was silent for so long that the log forgot it.
		position, _, err := in.queue.Missing(s.name, s.position)
		if err != nil {
			return err
		}
		if position != s.position && position != 0 {
			return wal.ErrPosition
		}
		s.batch.Stream, s.batch.Position, s.batch.Reach = s.name, position, reach
		origin = fmt.Sprint(s.name, s.progress.Rows)
	}
	err := s.retryWhileFull(ctx, func() error {
		_, err := s.rows.setAside(ctx, in.queue, origin)
		return err
	})
	if err != nil || s.batch.Rows == 0 && !s.isNamed() {
		return err
	}
	s.position = reach
	layout := in.layout()
	return s.retryWhileFull(ctx, func() error {
		receipt, err := in.queue.Append(ctx, layout, s.batch, wal.Durable)
		if err == nil {
			in.core.countAck(receipt, s.batch, wal.Durable, s.batchBegan)
		}
		return err
	})
}

// retryWhileFull repeats store while the log is full. Nothing is read meanwhile, which slows the sender.
func (s *Stream) retryWhileFull(ctx context.Context, store func() error) error {
	for told := (time.Time{}); ; {
		err := store()
		if !isLogFull(err) {
			return err
		}
		// The sender is told every second, because only a failed write shows that it has left.
		if time.Since(told) >= time.Second {
			told = time.Now()
			waiting := s.progress
			waiting.Waiting = err.Error()
			s.reporter.Post(waiting)
		}
		select {
		case <-time.After(fullLogRetry):
		case <-ctx.Done():
			return err
		case <-s.stop:
			return ErrShuttingDown
		}
	}
}
