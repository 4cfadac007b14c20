// Package answers keeps ClickHouse's replies to the queries that clients send before they
// insert, so that a client can still connect while the server is down.
//
// The store is bounded, lives on disk, and is safe for concurrent use. It is a cache: whatever
// it fails to write or read is merely not replayed.
package answers

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/google/renameio/v2"
	"github.com/hashicorp/golang-lru/v2/simplelru"
)

const (
	// MaxBody is the size of the largest reply that is kept.
	MaxBody = 1 << 20

	maxAnswers = 8192
	maxBytes   = 64 << 20
)

// Answer is a 200 reply.
type Answer struct {
	Header map[string]string
	Body   []byte
	// About and Asked let Put and Outdate tell when it is no longer true. Get does not fill them in.
	About Subject
	Asked time.Time
}

// Key names an answer.
type Key string

// NewKey names the answer that a login gets to a request. No part may hold a secret: the hash
// is a fast one.
func NewKey(login string, request ...string) Key {
	text := strconv.AppendQuote(nil, login)
	for _, part := range request {
		text = strconv.AppendQuote(text, part)
	}
	sum := sha256.Sum256(text)
	return Key(hex.EncodeToString(sum[:]))
}

// Store is a directory of answers. Each file is a SHA-256 of the rest, the header as a line of
// JSON, and the body. Its name is the key, a dot and the subject.
type Store struct {
	dir string

	mu    sync.Mutex
	index *simplelru.LRU[Key, entry]
	bytes int64
	// changes are the latest calls of Outdate, oldest first.
	changes []timedChange
}

type entry struct {
	about Subject
	size  int64
	// sum is zero until the file has been read or written by this process.
	sum [sha256.Size]byte
}

// Open indexes the answers in dir without reading them.
func Open(dir string) (*Store, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("keeping answers: %w", err)
	}
	listing, err := os.ReadDir(dir)
	if err != nil {
		return nil, fmt.Errorf("keeping answers: %w", err)
	}
	s := &Store{dir: dir}
	s.index, err = simplelru.NewLRU(maxAnswers, func(key Key, e entry) {
		s.bytes -= e.size
		_ = os.Remove(s.path(key, e.about)) // a file that stays is indexed again at the next start
	})
	if err != nil {
		return nil, err
	}
	var files []fs.FileInfo
	for _, item := range listing {
		if info, err := item.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	for _, file := range files {
		key, about, _ := strings.Cut(file.Name(), ".")
		s.index.Remove(Key(key))
		s.add(Key(key), entry{about: Subject(about), size: file.Size()})
	}
	return s, nil
}

// Put keeps an answer. One that is there already is not written again.
func (s *Store) Put(key Key, answer Answer) error {
	header, err := json.Marshal(answer.Header)
	if err != nil {
		return err
	}
	text := slices.Concat(header, []byte("\n"), answer.Body)
	sum := sha256.Sum256(text)

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.changedSince(answer.Asked, answer.About) {
		return nil
	}
	if e, ok := s.index.Peek(key); ok && e.sum == [sha256.Size]byte{} {
		s.read(key)
	}
	if e, ok := s.index.Get(key); ok && e.sum == sum && e.about == answer.About {
		return nil
	}
	// The old answer goes first, so that a failed write does not leave it to be replayed.
	s.index.Remove(key)
	if err := renameio.WriteFile(s.path(key, answer.About), append(sum[:], text...), 0o600, renameio.WithTempDir(s.dir)); err != nil {
		return err
	}
	s.add(key, entry{about: answer.About, size: int64(len(sum) + len(text)), sum: sum})
	return nil
}

// Get returns a kept answer.
func (s *Store) Get(key Key) (Answer, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	header, body, ok := bytes.Cut(s.read(key), []byte("\n"))
	answer := Answer{Body: body}
	ok = ok && json.Unmarshal(header, &answer.Header) == nil
	return answer, ok
}

// Has reports whether an answer is kept, without reading it. That counts as a use.
func (s *Store) Has(key Key) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, ok := s.index.Get(key)
	return ok
}

// Forget drops an answer that the server no longer gives.
func (s *Store) Forget(key Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.index.Remove(key)
}

func (s *Store) path(key Key, about Subject) string {
	if about == "" {
		return filepath.Join(s.dir, string(key))
	}
	return filepath.Join(s.dir, string(key)+"."+string(about))
}

func (s *Store) add(key Key, e entry) {
	s.index.Add(key, e)
	for s.bytes += e.size; s.bytes > maxBytes; {
		s.index.RemoveOldest()
	}
}

// read returns what follows a file's checksum, or nil.
func (s *Store) read(key Key) []byte {
	e, ok := s.index.Get(key)
	if !ok {
		return nil
	}
	text, err := os.ReadFile(s.path(key, e.about))
	if err != nil {
		return nil
	}
	if n := copy(e.sum[:], text); n < sha256.Size || sha256.Sum256(text[n:]) != e.sum {
		s.index.Remove(key)
		return nil
	}
	s.index.Add(key, e)
	return text[sha256.Size:]
}
