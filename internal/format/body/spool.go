package body

import (
	"errors"
	"fmt"
	"io"
	"sync"
)

// SpoolMemory is the most of a body that a Spool keeps in memory. The rest goes to its scratch file.
const SpoolMemory = 4 << 20

const pageSize = 16 << 10

// ErrScratch wraps a fault of the scratch file: the disk's, not the body's.
var ErrScratch = errors.New("cannot keep a copy of the body")

var idlePages = sync.Pool{New: func() any { return new([pageSize]byte) }}

// File is a Spool's scratch file.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
}

// Storage gives a Spool room for what follows its first page.
type Storage interface {
	// Memory reports whether the Spool may hold so many bytes beyond its first page.
	Memory(bytes int64) bool
	// File is called at most once, for an empty file that vanishes when closed. kept is what
	// the Spool has in memory.
	File(kept int64) (File, error)
}

// Spool is a reader that can go back. It keeps what it reads from its source, so that a body can
// be parsed again or stored as it came.
type Spool struct {
	src     io.Reader
	storage Storage
	pages   []*[pageSize]byte
	// first backs pages for a small body.
	first     [2]*[pageSize]byte
	file      File
	kept, pos int64
	forget    bool
	// err is what comes after the kept bytes.
	err error
}

// Reset makes a zero or closed Spool read from src. It must not be copied afterwards.
func (s *Spool) Reset(src io.Reader, storage Storage) {
	*s = Spool{src: src, storage: storage}
	s.pages = s.first[:0]
}

// Read returns kept bytes, then goes on with the source. Every pass ends with the same error.
func (s *Spool) Read(p []byte) (int, error) {
	if s.pos < s.kept {
		n, err := s.reread(p[:min(int64(len(p)), s.kept-s.pos)])
		s.pos += int64(n)
		return n, err
	}
	if s.err != nil {
		return 0, s.err
	}
	n, err := s.src.Read(p)
	if !s.forget {
		if fault := s.keep(p[:n]); fault != nil {
			n, err = 0, fmt.Errorf("%w: %w", ErrScratch, fault)
		}
	}
	s.pos, s.err = s.kept, err
	return n, err
}

// Receive reads the source to its end, and leaves the offset for Read as it was.
func (s *Spool) Receive() error {
	if s.err == nil {
		pos, buffer := s.pos, idlePages.Get().(*[pageSize]byte)
		for s.pos = s.kept; s.err == nil; {
			_, _ = s.Read(buffer[:]) // s.err keeps the error
		}
		s.pos = pos
		idlePages.Put(buffer)
	}
	if isEnd(s.err) {
		return nil
	}
	return s.err
}

// Rewind makes Read go on from an offset, which must lie within what has been read.
func (s *Spool) Rewind(offset int64) {
	if offset < 0 || offset > s.kept || s.forget {
		panic("body: Rewind to bytes that were not kept")
	}
	s.pos = offset
}

// Forget stops the keeping, for a body that is passed on. Read goes on as before, but Rewind must
// not be called again.
func (s *Spool) Forget() { s.forget = true }

// Size is the number of bytes kept.
func (s *Spool) Size() int64 { return s.kept }

func (s *Spool) inMemory() int64 { return int64(len(s.pages)) * pageSize }

// Close frees the memory and the scratch file. It leaves the source open.
func (s *Spool) Close() error {
	for _, page := range s.pages {
		idlePages.Put(page)
	}
	file := s.file
	*s = Spool{err: io.ErrClosedPipe}
	if file == nil {
		return nil
	}
	return file.Close()
}

func (s *Spool) reread(p []byte) (int, error) {
	if s.pos < s.inMemory() {
		return copy(p, s.pages[s.pos/pageSize][s.pos%pageSize:]), nil
	}
	n, err := s.file.ReadAt(p, s.pos-s.inMemory())
	if err != nil {
		return n, fmt.Errorf("%w: %w", ErrScratch, noEOF(err))
	}
	return n, nil
}

func (s *Spool) keep(p []byte) (err error) {
	for len(p) > 0 && s.file == nil {
		if s.kept == s.inMemory() && s.kept > 0 && (s.kept == SpoolMemory || !s.storage.Memory(s.kept)) {
			if s.file, err = s.storage.File(s.kept); err != nil {
				return err
			}
			break
		} else if s.kept == s.inMemory() {
			s.pages = append(s.pages, idlePages.Get().(*[pageSize]byte))
		}
		n := copy(s.pages[s.kept/pageSize][s.kept%pageSize:], p)
		p, s.kept = p[n:], s.kept+int64(n)
	}
	if len(p) == 0 {
		return nil
	}
	n, err := s.file.WriteAt(p, s.kept-s.inMemory())
	s.kept += int64(n)
	return err
}
