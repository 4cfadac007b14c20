package httpapi

import (
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/format/body"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// errAltered starts a body again: a batch has one layout.
var errAltered = errors.New("the table has changed")

// insert is POST /v1/insert/{table}.
func (in *intake) insert() error {
	wait, err := in.wantedWait(in.params.Get(waitParam))
	if err != nil {
		return err
	}
	if err := in.open("", body.Options{}); err != nil {
		return err
	}
	if err = in.readAll(true); errors.Is(err, errAltered) {
		err = in.readAll(false)
	}
	if err := in.verdict(err); err != nil {
		return err
	}
	byContent := in.st.Table(in.table.String()).KeyByContent
	q := &query{labels: labels{token: in.params.Get(tokenSetting)}}
	if err := in.keyBatch(q, &route{byContent: byContent, verbatim: in.statement()}); err != nil {
		return err
	}
	ack := report.Ack{
		Rows: int64(in.batch.Rows), Quarantined: int64(in.badCount), BadRows: in.firstBad,
		Guarantee: in.known.Guarantee(), DryRun: in.dryRun,
	}
	if !in.dryRun {
		if err := in.storeAll(&ack, wait); err != nil {
			return err
		}
	}
	writeJSON(in.w, http.StatusOK, ack)
	return nil
}

// readAll sorts the whole body into new batches. If it may, it checks the schema at the first misfit.
func (in *intake) readAll(mayRefresh bool) error {
	in.rewind(0)
	if err := in.startReading(); err != nil {
		return err
	}
	step := readSize
	if size := in.r.ContentLength; size >= 0 && size < readSize && in.header("Content-Encoding") == "" {
		step = int(size) + 1
	}
	for final := false; !final; {
		text := slices.Grow(in.unread, step)
		n, ended, err := fill(&in.spool, text[len(text):len(text)+step])
		if err != nil {
			return err
		}
		text, final = text[:len(text)+n], ended
		in.unread = text
		for used := 1; used > 0; text = text[used:] {
			chunk, misfit, fault := in.decode(text, final, in.start)
			if misfit && mayRefresh {
				mayRefresh = false
				if fresh, err := in.lookUp(in.catalog.Refresh); err == nil && fresh != in.known {
					in.known = fresh
					return errAltered
				}
			}
			if err := in.take(chunk); err != nil {
				return err
			}
			if used = chunk.Used; fault != nil || in.seenEnough() {
				return fault
			}
		}
		in.keepUnread(text)
	}
	return nil
}

// storeAll stores both batches and completes the ack.
func (in *intake) storeAll(ack *report.Ack, wait time.Duration) error {
	origin, repeat := "", false
	if key := in.batch.Key; key != (segment.Key{}) {
		origin, repeat = string(key[:]), in.queue.Holds(key)
	}
	entry := ""
	if !repeat {
		var err error
		if entry, err = in.setAside(origin); err != nil {
			return err
		}
	}
	// A batch without rows is worth storing only for the key of those that were set aside.
	if ack.Rows == 0 && !repeat && (ack.Quarantined == 0 || origin == "") {
		ack.Delivered = wait > 0
		return nil
	}
	receipt, err := in.append(in.queue, in.layout(), wait)
	if err != nil {
		// Without a key, each retry would leave one more copy of the bad rows.
		if entry != "" && origin == "" {
			_, _ = in.store.Drop(entry) // the refusal stands either way
		}
		return err
	}
	if wait > 0 && !receipt.Delivered {
		return stillQueued(wait)
	}
	ack.Duplicate, ack.Segment, ack.Batch, ack.Delivered = receipt.Duplicate, receipt.Segment, receipt.Batch, receipt.Delivered
	return nil
}
