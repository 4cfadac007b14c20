package wal

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"sync"

	tidwall "github.com/tidwall/wal"

	"github.com/chproxy-wal/chproxy-wal/internal/failpoint"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// writer appends records to a new tidwall log. After any error it must only be closed: the
// library's index and its file may then disagree.
type writer struct {
	log   *tidwall.Log
	path  string
	index uint64
	size  int64
	cache *[]byte
}

// writeBuffers are lent to a log for one write, so that an open log holds no memory.
type writeBuffers struct {
	batch tidwall.Batch
	cache []byte
}

var buffers = sync.Pool{New: func() any { return new(writeBuffers) }}

// readCache returns the buffer in which the library keeps a copy of the whole file for Log.Read,
// which we never call. It has no option to turn that off, and growing the copy took an eighth of
// the proxy's CPU and half of its memory. A write appends to the buffer and writes what it
// appended, so it may start empty. TestAnOpenLogHoldsNoMemory guards this across upgrades.
func readCache(log *tidwall.Log) *[]byte {
	field := reflect.ValueOf(log).Elem().FieldByName("segments").Index(0).Elem().FieldByName("ebuf")
	return reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Interface().(*[]byte)
}

func newWriter(dir string) (*writer, error) {
	// Fresh options, since the library edits them. We sync by hand to see its time and its error.
	log, err := tidwall.Open(dir, &tidwall.Options{NoSync: true, SegmentSize: math.MaxInt, DirPerms: dirPerm, FilePerms: filePerm})
	if err != nil {
		return nil, err
	}
	return &writer{log: log, path: filepath.Join(dir, logFile), cache: readCache(log)}, nil
}

func (w *writer) write(record []byte) error {
	b := buffers.Get().(*writeBuffers)
	*w.cache = b.cache[:0]
	defer func() {
		b.cache, *w.cache = *w.cache, nil
		buffers.Put(b)
	}()
	b.batch.Clear()
	w.index++
	w.size += segment.EntrySize(len(record))
	b.batch.Write(w.index, record)
	return failpoint.Do(failpoint.WriteLog, w.path, func() error { return w.log.WriteBatch(&b.batch) })
}

func (w *writer) sync() error { return syncLog(w.path, w.log.Sync) }

// close leaves the first size bytes. If it fails to, the marker's extent still hides the rest.
func (w *writer) close(size int64) error {
	var err error
	if size < w.size {
		err = os.Truncate(w.path, size)
	}
	return errors.Join(err, w.log.Close())
}
