package catalog

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"
	"github.com/rs/zerolog"

	"github.com/chproxy-wal/chproxy-wal/segment"
)

const (
	fileVersion = 1
	homeFile    = "home.json"
)

// disk is a cache: a file that cannot be read or written costs a question to the server, or in an
// outage a verbatim batch, and never a row. Each segment has its own copy of its columns.
type disk struct {
	dir string
	log zerolog.Logger
}

type file[Content any] struct {
	Version int      `json:"version"`
	Content *Content `json:"content"`
}

func readFile[Content any](path string) *Content {
	var f file[Content]
	text, err := os.ReadFile(path)
	if err != nil || json.Unmarshal(text, &f) != nil || f.Version != fileVersion {
		return nil
	}
	return f.Content
}

func writeFile[Content any](d disk, path string, content *Content) {
	text, _ := json.Marshal(file[Content]{fileVersion, content}) // plain data always marshals
	err := os.MkdirAll(d.dir, 0o700)
	if err == nil {
		err = renameio.WriteFile(path, text, 0o600, renameio.WithTempDir(d.dir))
	}
	if err != nil {
		d.log.Warn().Err(err).Msg("could not keep a schema on disk")
		// An older schema would be worse than none.
		_ = os.Remove(path)
	}
}

func (d disk) path(name segment.Table) string {
	return filepath.Join(d.dir, fmt.Sprintf("%x.json", segment.NewKey(name.Database, name.Name)))
}

func (d disk) read(name segment.Table) *Table {
	facts := readFile[Facts](d.path(name))
	if facts == nil || facts.Server == nil || len(facts.Sinks) == 0 {
		return nil
	}
	table, _ := newTable(*facts) // nil if it makes no sense
	return table
}

func (d disk) write(facts Facts)         { writeFile(d, d.path(facts.Name), &facts) }
func (d disk) remove(name segment.Table) { _ = os.Remove(d.path(name)) }
func (d disk) readHome() *home           { return readFile[home](filepath.Join(d.dir, homeFile)) }
func (d disk) writeHome(h *home)         { writeFile(d, filepath.Join(d.dir, homeFile), h) }

// prune keeps the newest files, since the tables of earlier runs are not in memory to be evicted.
func (d disk) prune(keep int) {
	entries, _ := os.ReadDir(d.dir)
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && entry.Name() != homeFile {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, info := range files[min(keep, len(files)):] {
		_ = os.Remove(filepath.Join(d.dir, info.Name()))
	}
}
