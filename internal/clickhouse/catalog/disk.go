package catalog

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

const (
	fileVersion = 1
	homeFile    = "home.json"
)

// disk is a cache: a file that cannot be read or written costs a question to the server, or in an
// outage a verbatim batch, and never a row. Each segment has its own copy of its columns.
type disk struct {
	fs  vfs.FS
	dir string
	log zerolog.Logger
}

type file[Content any] struct {
	Version int      `json:"version"`
	Content *Content `json:"content"`
}

func readFile[Content any](d disk, path string) *Content {
	var f file[Content]
	text, err := vfs.ReadFile(d.fs, path)
	if err != nil || json.Unmarshal(text, &f) != nil || f.Version != fileVersion {
		return nil
	}
	return f.Content
}

func writeFile[Content any](d disk, path string, content *Content) {
	text, _ := json.Marshal(file[Content]{fileVersion, content}) // plain data always marshals
	err := vfs.MkdirAll(d.fs, d.dir)
	if err == nil {
		err = vfs.WriteFile(d.fs, path, text)
	}
	if err != nil {
		d.log.Warn().Err(err).Msg("could not keep a schema on disk")
		// An older schema would be worse than none.
		_ = d.fs.Remove(path)
	}
}

func (d disk) path(name segment.Table) string {
	return filepath.Join(d.dir, fmt.Sprintf("%x.json", segment.NewKey(name.Database, name.Name)))
}

type tableFile struct {
	Facts
	History history `json:"history"`
}

// read returns a check that is too old for anything but intake in an outage, or nil.
func (d disk) read(name segment.Table) *check {
	f := readFile[tableFile](d, d.path(name))
	if f == nil || f.Server == nil || len(f.Sinks) == 0 {
		return nil
	}
	f.Retired = f.History.Retired
	table, err := newTable(f.Facts)
	if err != nil {
		return nil
	}
	return &check{table: table, history: f.History, time: time.Unix(0, 0)}
}

func (d disk) write(k *check) {
	writeFile(d, d.path(k.table.Name), &tableFile{k.table.Facts, k.history})
}

func (d disk) remove(name segment.Table) { _ = d.fs.Remove(d.path(name)) }
func (d disk) readHome() *home           { return readFile[home](d, filepath.Join(d.dir, homeFile)) }
func (d disk) writeHome(h *home)         { writeFile(d, filepath.Join(d.dir, homeFile), h) }

// prune keeps the newest files, since the tables of earlier runs are not in memory to be evicted.
func (d disk) prune(keep int) {
	entries, _ := d.fs.ReadDir(d.dir)
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && entry.Name() != homeFile {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, info := range files[min(keep, len(files)):] {
		_ = d.fs.Remove(filepath.Join(d.dir, info.Name()))
	}
}
