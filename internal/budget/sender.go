package budget

import (
	"errors"
	"io"
	"sync"
	"time"
)

// A sender is slow once it has fallen more than grace behind minRate, in bytes a second. Only the
// time spent waiting for it counts, and a burst earns it no more than grace.
const (
	minRate = 64 << 10
	grace   = time.Second
)

// ErrSlowSender is what a Sender that has been cut off reads.
var ErrSlowSender = errors.New("the sender is slow, and others need what it holds")

// Interrupter can end a read that is under way.
type Interrupter interface {
	// Interrupt is called from another goroutine, and only during a read. It must not block.
	Interrupt()
}

// Sender reads from a caller and keeps track of its speed. One goroutine reads at a time.
type Sender struct {
	src         io.Reader
	interrupter Interrupter

	mu sync.Mutex
	// slowAt is when the read under way makes the sender slow. It is zero between reads.
	slowAt time.Time
	// credit is how long the next read may take.
	credit       time.Duration
	ended, isCut bool
}

// Reset starts on src. Without an interrupter the sender is never cut off. A budget that saw an
// earlier use of s may still look at it, so reuse s only through Reset.
func (s *Sender) Reset(src io.Reader, interrupter Interrupter) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.src, s.interrupter, s.credit, s.ended, s.isCut = src, interrupter, grace, false, false
}

func (s *Sender) Read(p []byte) (int, error) {
	s.mu.Lock()
	s.slowAt = time.Now().Add(s.credit)
	s.mu.Unlock()

	n, err := s.src.Read(p)

	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ended = err != nil; !s.ended {
		s.credit = min(grace, max(0, time.Until(s.slowAt))+time.Duration(n)*time.Second/minRate)
	}
	if s.slowAt = (time.Time{}); s.isCut {
		return 0, ErrSlowSender
	}
	return n, err
}

func (s *Sender) mayStall() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.interrupter != nil && !s.ended
}

func (s *Sender) isSlow() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.isOverdue()
}

func (s *Sender) isOverdue() bool {
	return s.interrupter != nil && !s.slowAt.IsZero() && time.Now().After(s.slowAt)
}

// cutOff checks again, since the read may have ended, and the request with it.
func (s *Sender) cutOff() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isOverdue() {
		s.isCut = true
		s.interrupter.Interrupt()
	}
}
