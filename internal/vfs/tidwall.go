package vfs

import (
	"math"

	tidwall "github.com/tidwall/wal"
)

// tidwallLog is the real Log. After an error the library's index and its file may disagree. It
// keeps a copy of the whole file in memory until it is dropped.
type tidwallLog struct {
	*tidwall.Log
	index uint64
}

func (OS) CreateLog(dir string) (Log, error) {
	// Fresh options, since the library edits them. The caller syncs, to see its time and its error.
	log, err := tidwall.Open(dir, &tidwall.Options{NoSync: true, SegmentSize: math.MaxInt, DirPerms: dirPerm, FilePerms: filePerm})
	if err != nil {
		return nil, err
	}
	return &tidwallLog{Log: log}, nil
}

func (l *tidwallLog) Append(record []byte) error {
	l.index++
	return l.Write(l.index, record)
}
