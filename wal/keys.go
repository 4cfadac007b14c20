package wal

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/chproxy-wal/chproxy-wal/internal/vfs"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

const (
	// A saved key is its 16 bytes, a value of 8 and a CRC-32 of both. The fixed size confines damage.
	savedKeyBytes = 28
	// The window is forgotten a tenth at a time.
	generationsPerWindow = 10
	maxGenerations       = 64
)

// keyWindow remembers keys after their segments are gone: at least the last maxKeys, for at least maxAge.
//
// A key becomes durable in its batch's record. Its copy here is saved later, when the segment is
// sealed, so the ack pays for one fsync only.
type keyWindow struct {
	disk vfs.FS
	// Its files are in dir, and their names start with prefix.
	dir, prefix string
	maxKeys     int
	maxAge      time.Duration

	// beforeSave, if set, must succeed before keys that were set until then are written.
	beforeSave func() error

	// saving is held across a save, and guards each generation's size and named.
	saving ioMutex

	mu sync.Mutex
	// generations are oldest first. A key is in one at most.
	generations []*generation
	// dropped are files to remove once what replaces them is saved.
	dropped []string
}

// generation is the keys set during a tenth of the window, and their file.
type generation struct {
	// closes is when it stops taking keys, and in nanoseconds its file's name.
	closes  time.Time
	values  map[segment.Key]int64
	unsaved map[segment.Key]int64
	// entries counts the file's entries and those that wait for it.
	entries int
	size    int64
	// named is set once this process has synced the file's directory entry.
	named bool
}

func loadKeyWindow(disk vfs.FS, dir, prefix string, maxKeys int, maxAge time.Duration) (*keyWindow, error) {
	k := &keyWindow{disk: disk, dir: dir, prefix: prefix, saving: newIOMutex(), maxKeys: maxKeys, maxAge: maxAge}
	files, err := disk.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		digits, ours := strings.CutPrefix(file.Name(), prefix)
		closes, err := strconv.ParseInt(digits, 10, 64)
		if !ours || err != nil {
			continue
		}
		saved, err := vfs.ReadFile(disk, filepath.Join(dir, file.Name()))
		if err != nil {
			return nil, err
		}
		entries := len(saved) / savedKeyBytes
		g := &generation{closes: time.Unix(0, closes), values: map[segment.Key]int64{}, entries: entries, size: int64(entries * savedKeyBytes)}
		k.generations = append(k.generations, g)
		for ; len(saved) >= savedKeyBytes; saved = saved[savedKeyBytes:] {
			if crc32.ChecksumIEEE(saved[:24]) == binary.LittleEndian.Uint32(saved[24:]) {
				k.put(g, segment.Key(saved[:16]), int64(binary.LittleEndian.Uint64(saved[16:])))
			}
		}
	}
	k.expire(time.Now())
	return k, nil
}

func (k *keyWindow) path(g *generation) string {
	return filepath.Join(k.dir, fmt.Sprintf("%s%020d", k.prefix, g.closes.UnixNano()))
}

func (k *keyWindow) get(key segment.Key) (value int64, known bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.expire(time.Now())
	for _, g := range k.generations {
		if value, known = g.values[key]; known {
			break
		}
	}
	return value, known
}

func (k *keyWindow) set(key segment.Key, value int64) {
	k.mu.Lock()
	defer k.mu.Unlock()
	g := k.current(time.Now())
	k.putUnsaved(g, key, value)
	// Streams set the same keys again and again, which leaves many generations with few live keys.
	// Copying the oldest one's keys forward lets it expire.
	if len(k.generations) > maxGenerations {
		for key, value := range k.generations[0].values {
			k.putUnsaved(g, key, value)
		}
		k.expire(time.Now())
	}
}

func (k *keyWindow) isEmpty() bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	return len(k.generations) == 0
}

// each visits every key, in no order. visit must not call the window.
func (k *keyWindow) each(visit func(key segment.Key, value int64)) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, g := range k.generations {
		for key, value := range g.values {
			visit(key, value)
		}
	}
}

// free gives the state keyFree to the chosen keys among those that may have been set since a time,
// and counts them.
func (k *keyWindow) free(since time.Time, choose func(keyValue) bool) int {
	k.mu.Lock()
	defer k.mu.Unlock()
	chosen := map[segment.Key]keyValue{}
	for _, g := range k.generations {
		for key, value := range g.values {
			if !g.closes.Before(since) && choose(keyValue(value)) {
				chosen[key] = keyValue(value)
			}
		}
	}
	for key, value := range chosen {
		k.putUnsaved(k.current(time.Now()), key, int64(value.freed()))
	}
	return len(chosen)
}

func (k *keyWindow) putUnsaved(g *generation, key segment.Key, value int64) {
	k.put(g, key, value)
	if g.unsaved == nil {
		g.unsaved = map[segment.Key]int64{}
	}
	if _, waiting := g.unsaved[key]; !waiting {
		g.entries++
	}
	g.unsaved[key] = value
}

func (k *keyWindow) put(newest *generation, key segment.Key, value int64) {
	for _, g := range k.generations[:len(k.generations)-1] {
		delete(g.values, key)
	}
	newest.values[key] = value
}

func (k *keyWindow) current(now time.Time) *generation {
	closes := now.Add(k.maxAge / generationsPerWindow).Round(0)
	if n := len(k.generations); n > 0 {
		last := k.generations[n-1]
		if now.Before(last.closes) && last.entries <= k.maxKeys/generationsPerWindow {
			return last
		}
		// The names must keep their order if the clock is set back.
		if !closes.After(last.closes) {
			closes = last.closes.Add(1)
		}
	}
	g := &generation{closes: closes, values: map[segment.Key]int64{}}
	k.generations = append(k.generations, g)
	return g
}

// expire drops the generations that have left the window, or whose keys have all been set again.
func (k *keyWindow) expire(now time.Time) {
	newer := 0
	for _, g := range k.generations {
		newer += len(g.values)
	}
	kept := k.generations[:0]
	for i, g := range k.generations {
		newer -= len(g.values)
		later := len(k.generations) - 1 - i
		if now.Sub(g.closes) > k.maxAge || later > 0 && (newer >= k.maxKeys || len(g.values) == 0) {
			k.dropped = append(k.dropped, k.path(g))
		} else {
			kept = append(kept, g)
		}
	}
	clear(k.generations[len(kept):])
	k.generations = kept
}

// save makes every key set so far durable.
func (k *keyWindow) save() error {
	k.saving.Lock()
	defer k.saving.Unlock()
	type work struct {
		*generation
		keys map[segment.Key]int64
	}
	var todo []work
	k.mu.Lock()
	for _, g := range k.generations {
		if len(g.unsaved) > 0 {
			todo = append(todo, work{g, g.unsaved})
			g.unsaved = nil
		}
	}
	dropped := k.dropped
	k.dropped = nil
	k.mu.Unlock()

	// What an error or a panic leaves undone is put back for the next save.
	defer func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		for _, w := range todo {
			maps.Copy(w.keys, w.unsaved)
			w.unsaved = w.keys
		}
		k.dropped = append(k.dropped, dropped...)
	}()
	if len(todo) > 0 && k.beforeSave != nil {
		if err := k.beforeSave(); err != nil {
			return err
		}
	}
	for ; len(todo) > 0; todo = todo[1:] {
		if err := k.write(todo[0].generation, todo[0].keys); err != nil {
			return err
		}
	}
	for ; len(dropped) > 0; dropped = dropped[1:] {
		_ = k.disk.Remove(dropped[0]) // one that stays is dropped again at the next start
	}
	return nil
}

// write starts where the last good save ended, so it also writes anew whatever a failed one left.
func (k *keyWindow) write(g *generation, keys map[segment.Key]int64) error {
	saved := make([]byte, 0, len(keys)*savedKeyBytes)
	for key, value := range keys {
		saved = binary.LittleEndian.AppendUint64(append(saved, key[:]...), uint64(value))
		saved = binary.LittleEndian.AppendUint32(saved, crc32.ChecksumIEEE(saved[len(saved)-24:]))
	}
	file, err := k.disk.OpenFile(k.path(g), os.O_WRONLY|os.O_CREATE)
	if err != nil {
		return err
	}
	_, err = file.WriteAt(saved, g.size)
	if err = errors.Join(err, file.Sync(), file.Close()); err == nil && !g.named {
		err = k.disk.SyncDir(k.dir)
	}
	if err == nil {
		g.size, g.named = g.size+int64(len(saved)), true
	}
	return err
}
