package wal

import (
	"errors"
	"math"
	"os"
	"path/filepath"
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
}

// Log.Write would keep a buffer as large as the largest record for each open log.
var logBatches = sync.Pool{New: func() any { return new(tidwall.Batch) }}

func newWriter(dir string) (*writer, error) {
	// Fresh options, since the library edits them. We sync by hand to see its time and its error.
	log, err := tidwall.Open(dir, &tidwall.Options{NoSync: true, SegmentSize: math.MaxInt, DirPerms: dirPerm, FilePerms: filePerm})
	if err != nil {
		return nil, err
	}
	return &writer{log: log, path: filepath.Join(dir, logFile)}, nil
}

func (w *writer) write(record []byte) error {
	batch := logBatches.Get().(*tidwall.Batch)
	defer logBatches.Put(batch)
	batch.Clear()
	w.index++
	w.size += segment.EntrySize(len(record))
	batch.Write(w.index, record)
	return failpoint.Do(failpoint.WriteLog, w.path, func() error { return w.log.WriteBatch(batch) })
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
