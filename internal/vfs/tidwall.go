package vfs

import (
	"encoding/binary"
	"errors"
	"math"
	"os"
	"path/filepath"
	"reflect"
	"sync"

	tidwall "github.com/tidwall/wal"
)

// tidwallLog is the real Log. After an error the library's index and its file may disagree.
type tidwallLog struct {
	log   *tidwall.Log
	path  string
	index uint64
	// size is the most that the file can hold, counting writes that failed.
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

func (OS) CreateLog(dir string) (Log, error) {
	// Fresh options, since the library edits them. The caller syncs, to see its time and its error.
	log, err := tidwall.Open(dir, &tidwall.Options{NoSync: true, SegmentSize: math.MaxInt, DirPerms: dirPerm, FilePerms: filePerm})
	if err != nil {
		return nil, err
	}
	return &tidwallLog{log: log, path: filepath.Join(dir, LogFile), cache: readCache(log)}, nil
}

func (l *tidwallLog) Append(record []byte) error {
	b := buffers.Get().(*writeBuffers)
	*l.cache = b.cache[:0]
	defer func() {
		b.cache, *l.cache = *l.cache, nil
		buffers.Put(b)
	}()
	var length [binary.MaxVarintLen64]byte
	l.size += int64(binary.PutUvarint(length[:], uint64(len(record))) + len(record))
	l.index++
	b.batch.Clear()
	b.batch.Write(l.index, record)
	return l.log.WriteBatch(&b.batch)
}

func (l *tidwallLog) Sync() error { return l.log.Sync() }

func (l *tidwallLog) Close(size int64) error {
	var err error
	if size < l.size {
		err = os.Truncate(l.path, size)
	}
	// The library syncs as it closes.
	return errors.Join(err, l.log.Close())
}
