package body

import (
	"errors"
	"fmt"
	"io"
	"sync"
)

// SpoolMemory is how much of a body a Spool keeps in memory. The rest goes to its scratch file.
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

// Spool is a reader that can go back. It keeps what it reads from its source, so that a body can
// be parsed again or stored as it came.
type Spool struct {
	src     io.Reader
	scratch func() (File, error)
	pages   []*[pageSize]byte
	// first backs pages for a small body.
	first     [2]*[pageSize]byte
	file      File
	kept, pos int64
	forget    bool
	// err is what comes after the kept bytes.
	err error
}

// NewSpool reads from src. It calls scratch, at most once, for an empty file that vanishes when closed.
func NewSpool(src io.Reader, scratch func() (File, error)) *Spool {
	s := new(Spool)
	s.Reset(src, scratch)
	return s
}

// Reset is NewSpool for a zero or closed Spool, which must not be copied afterwards.
func (s *Spool) Reset(src io.Reader, scratch func() (File, error)) {
	*s = Spool{src: src, scratch: scratch}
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

// Held is the memory in use.
func (s *Spool) Held() int { return len(s.pages) * pageSize }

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
	if s.pos < SpoolMemory {
		return copy(p, s.pages[s.pos/pageSize][s.pos%pageSize:]), nil
	}
	n, err := s.file.ReadAt(p, s.pos-SpoolMemory)
	if err != nil {
		return n, fmt.Errorf("%w: %w", ErrScratch, noEOF(err))
	}
	return n, nil
}

func (s *Spool) keep(p []byte) error {
	for len(p) > 0 && s.kept < SpoolMemory {
		if s.kept%pageSize == 0 {
			page, _ := idlePages.Get().(*[pageSize]byte)
			s.pages = append(s.pages, page)
		}
		n := copy(s.pages[s.kept/pageSize][s.kept%pageSize:], p)
		p, s.kept = p[n:], s.kept+int64(n)
	}
	if len(p) == 0 {
		return nil
	}
	if s.file == nil {
		file, err := s.scratch()
		if err != nil {
			return err
		}
		s.file = file
	}
	n, err := s.file.WriteAt(p, s.kept-SpoolMemory)
	s.kept += int64(n)
	return err
}
