package httpapi

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/segment"
	"github.com/chproxy-wal/chproxy-wal/wal"
)

const (
	// A stream's batch is cut at this size, or so long after its first row.
	streamBatchBytes = 1 << 20
	streamBatchDelay = 100 * time.Millisecond
	// roomPoll is how often a stream tries a full log again.
	roomPoll      = 200 * time.Millisecond
	maxStreamName = 1024
)

// EndStreams makes every stream store and acknowledge the whole rows that it has read, and end
// with a 503. It refuses new ones. Without it, http.Server.Shutdown would wait for them for ever.
func (s *Server) EndStreams() { s.endStreams() }

// stream is an open POST /v1/stream/{table}. One goroutine owns it; feed reads for it and acks
// writes for it, so that it can cut a batch whatever the sender does.
type stream struct {
	*intake
	// name is zero for a stream that has none.
	name segment.Key
	// held is the log's position as this stream last saw it. It is less than the acknowledged rows
	// only where the log has forgotten them.
	held int64
	// state is what the next line of the reply says.
	state report.Progress
	// used is how much of the body the reader has consumed, and cutAt where the open batch began.
	used, cutAt int64
	batchBytes  int

	acks *ackWriter
	// due fires when the open batch is old enough. It is nil while there is none.
	due <-chan time.Time
}

// position is GET /v1/stream/{table}.
func (in *intake) position() error {
	name, err := in.streamName()
	if err != nil {
		return err
	} else if name == (segment.Key{}) {
		return badArgument.because("name the stream: ?stream=NAME")
	}
	writeJSON(in.w, http.StatusOK, report.Progress{Rows: in.queue.Position(name)})
	return nil
}

func (in *intake) streamName() (segment.Key, error) {
	switch name := in.params.Get("stream"); {
	case name == "" && (in.params.Has("stream") || in.params.Has("from") || in.params.Has("acked")), len(name) > maxStreamName:
		return segment.Key{}, badArgument.because("to be resumed, a stream needs a name of 1 to %d bytes: ?stream=NAME", maxStreamName)
	case name == "":
		return segment.Key{}, nil
	default:
		return segment.NewKey("stream", name), nil
	}
}

// stream is POST /v1/stream/{table}. It returns only the errors that come before the body is touched.
func (in *intake) stream() error {
	s, err := newStream(in)
	if err != nil {
		return err
	}
	feed, err := in.startFeed()
	if err != nil {
		return err
	}
	s.acks = newAckWriter(in.w, in.wire.patience)
	if err = s.resume(); err == nil {
		err = s.run(feed)
	}
	s.finish(err)

	// Closing on a sender who is still writing would reset the connection, and the last line with
	// it. Some read only after their last byte, which is worth waiting for if it is known to come.
	patience := linger
	if in.r.ContentLength > 0 && in.streamsEnd.Err() == nil {
		patience = in.wire.patience
	}
	feed.stop(patience)
	return nil
}

func newStream(in *intake) (s *stream, err error) {
	switch {
	case in.streamsEnd.Err() != nil:
		return nil, wal.ErrClosed
	case in.header("Idempotency-Key") != "":
		return nil, badArgument.because("a stream takes no Idempotency-Key; ?stream=NAME&from=0 makes a repeat of it safe")
	case in.header("X-Chproxy-Wait") != "":
		return nil, badArgument.because("a stream cannot wait for delivery; use /v1/insert")
	}
	s = &stream{intake: in, state: report.Progress{DryRun: in.dryRun}}
	if s.name, err = in.streamName(); err != nil {
		return nil, err
	}
	// Several batches must fit the quota at once, however small it is.
	quota := in.st.Storage.MaxDisk
	quota = min(quota, cmp.Or(in.st.Table(in.table.String()).MaxDisk, in.st.Storage.MaxDiskPerTable, quota))
	s.batchBytes = int(min(streamBatchBytes, quota/8))
	in.options.StopAtBad = !in.quarantine && !in.dryRun
	// In a log, a stray byte says nothing about the lines around it.
	in.options.NonUTF8IsBad = true
	return s, in.startReading()
}

// resume passes over the rows of a named stream that are held, and tells the sender their number.
func (s *stream) resume() error {
	if s.name == (segment.Key{}) {
		// The status waits a moment, so that a short body gets the one that it deserves.
		s.due = time.After(streamBatchDelay)
		return nil
	}
	from, err1 := strconv.ParseUint(cmp.Or(s.params.Get("from"), "0"), 10, 62)
	acked, err2 := strconv.ParseUint(cmp.Or(s.params.Get("acked"), "0"), 10, 62)
	if err1 != nil || err2 != nil {
		return badArgument.because("from and acked must be numbers of rows")
	}
	s.held = s.queue.Position(s.name)
	s.state.Rows = max(s.held, int64(acked))
	switch rows := s.state.Rows; {
	case rows > 0 && !s.params.Has("from"):
		// Either guess would lose or double rows for half of all senders.
		return conflict.because("this stream has %d rows already: add from=0 if the body repeats them, or from=%[1]d if it follows them", rows)
	case int64(from) > rows:
		return conflict.because("from=%d would leave a gap: this stream has %d rows. If more were acknowledged, "+
			"it has been forgotten since; say how many with acked=", from, rows)
	}
	s.reader.Skip(s.state.Rows - int64(from))
	s.acks.start(s.state)
	return nil
}

// run returns nil at the body's regular end. It may leave rows to be committed.
func (s *stream) run(feed *feed) error {
	for {
		select {
		case piece := <-feed.pieces:
			s.unread = append(s.unread, piece.text...)
			feed.next()
			// Only a body that ended properly ends its last row.
			final := errors.Is(piece.err, io.EOF)
			if err := s.absorb(final); err != nil || final {
				return s.verdict(err)
			} else if piece.err != nil {
				return piece.err
			}
		case <-s.due:
			if err := s.cut(); err != nil {
				return err
			}
			s.acks.start()
			// A stream that has gone quiet may stay so, and should hold little meanwhile.
			s.unread, s.out = slices.Clone(s.unread), nil
		case <-s.streamsEnd.Done():
			return wal.ErrClosed
		}
	}
}

// absorb takes the whole rows of the unread text. It returns early where the stream must end.
func (s *stream) absorb(final bool) error {
	if err := s.follow(s.lookUp(s.catalog.Lookup)); err != nil {
		return err
	}
	text := s.unread
	for refreshed := false; ; {
		chunk, misfit, fault := s.decode(text, final, time.Now())
		if misfit && !refreshed {
			refreshed = true
			if fresh, err := s.lookUp(s.catalog.Refresh); err == nil && fresh != s.known {
				s.reader.Rewind()
				if err := s.follow(fresh, nil); err != nil {
					return err
				}
				continue
			}
		}
		if s.batch == nil && chunk.Rows+len(chunk.Bad) > 0 {
			s.start, s.due = time.Now(), time.After(streamBatchDelay)
			s.batch = segment.NewBatch()
		}
		text, s.used = text[chunk.Used:], s.used+int64(chunk.Used)
		if err := s.take(chunk); err != nil {
			return err
		}
		switch {
		case fault != nil:
			return fault
		case s.seenEnough(), s.options.StopAtBad && s.badCount > 0:
			return s.verdict(nil)
		case s.isFull():
			if err := s.cut(); err != nil {
				return err
			}
		}
		if chunk.Used == 0 {
			s.keepUnread(text)
			return nil
		}
	}
}

func (s *stream) isFull() bool {
	if s.batch == nil {
		return false
	}
	// Text counts too, since the sender keeps it until the ack.
	return s.batch.Size >= s.batchBytes || s.bad != nil && s.bad.Size >= s.batchBytes || s.used-s.cutAt >= streamBatchBytes
}

// follow goes on under the table's present schema. The rows read so far keep the old one's layout.
func (s *stream) follow(fresh *catalog.Table, err error) error {
	if err != nil || fresh == s.known {
		return err
	}
	if err := s.cut(); err != nil {
		return err
	}
	s.known = fresh
	s.reader.SetSchema(fresh.Schema)
	return nil
}

// cut commits the open batch and tells the sender.
func (s *stream) cut() error {
	moved, err := s.commit()
	if moved {
		s.acks.post(s.state)
		s.state.BadRows = nil
	}
	return err
}

// commit stores the open batch. After an error the batch is gone, and the stream must end.
func (s *stream) commit() (moved bool, err error) {
	if s.due = nil; s.batch == nil {
		return false, nil
	}
	defer func() {
		s.dropBatch()
		// Without quarantine, bad rows are kept for the refusal.
		if s.quarantine {
			s.dropBad()
		}
		s.decoders, s.counted, s.cutAt = 0, 0, s.used
		s.release(int64(len(s.unread)))
	}()
	setAside := 0
	if s.quarantine {
		setAside = s.badCount
	}
	reach := s.state.Rows + int64(s.batch.Rows+setAside)
	if reach == s.state.Rows {
		return false, nil
	}
	if !s.dryRun {
		if err := s.storeBatch(reach); err != nil {
			return false, err
		}
	}
	s.state.Rows = reach
	if s.name != (segment.Key{}) {
		s.state.Bytes, s.state.InArray = s.used, s.reader.InArray()
	}
	if setAside > 0 {
		s.state.Quarantined, s.state.BadRows = s.state.Quarantined+int64(setAside), s.firstBad
	}
	return true, nil
}

func (s *stream) storeBatch(reach int64) error {
	// A stream outlives verdicts and configurations, and must not outlive its caller's rights.
	if current := s.Server.state.Load(); current != s.st || !s.until.IsZero() && time.Now().After(s.until) {
		s.st = current
		if err := s.admitTo(s.table); err != nil {
			return err
		}
	}
	origin := ""
	if s.name != (segment.Key{}) {
		// It is 0 again after a silence longer than the log's memory.
		position := s.queue.Position(s.name)
		if position != s.held && position != 0 {
			return wal.ErrPosition
		}
		s.batch.Stream, s.batch.Position, s.batch.Reach = s.name, position, reach
		origin = fmt.Sprint(s.name, s.state.Rows)
	}
	setAside := func() error {
		_, err := s.setAside(origin)
		return err
	}
	if err := s.whenRoom(setAside); err != nil || s.batch.Rows == 0 && origin == "" {
		return err
	}
	s.held = reach
	return s.whenRoom(func() error {
		_, err := s.append(s.queue, s.layout(), 0)
		return err
	})
}

// whenRoom repeats store while the log is full. Nothing is read meanwhile, which slows the sender.
func (s *stream) whenRoom(store func() error) error {
	for told := (time.Time{}); ; {
		err := store()
		if !errors.Is(err, wal.ErrFull) && !errors.Is(err, wal.ErrTooManyTables) {
			return err
		}
		// Repeated, because only a failed write shows that the sender has left.
		if time.Since(told) >= time.Second {
			told = time.Now()
			waiting := s.state
			waiting.Waiting = err.Error()
			s.acks.post(waiting)
		}
		select {
		case <-time.After(roomPoll):
		case <-s.r.Context().Done():
			return err
		case <-s.streamsEnd.Done():
			return wal.ErrClosed
		}
	}
}

// finish stores the whole rows that came before the end, whatever its cause, and writes the last line.
func (s *stream) finish(cause error) {
	if _, err := s.commit(); err != nil {
		cause = err
	}
	last := s.state
	if last.Done = cause == nil; !last.Done {
		r := refusalOf(cause)
		s.metrics.Refused(r.reason, 0, 0)
		s.log.Debug().Int("status", r.status).Str("reason", string(r.reason)).Int64("rows", last.Rows).Msg("stream ended early")
		// The consumed text may go beyond the stored rows.
		last.Error, last.Status, last.Bytes, last.BadRows = r.text, r.status, 0, badRowsOf(cause)
	}
	s.acks.finish(last)
}
