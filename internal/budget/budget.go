// Package budget shares a number of bytes, of memory or of disk, between requests. It knows no protocol.
//
// Large shares are granted in the order asked for, and together leave a sixteenth of the budget to
// small ones, which therefore pass them. A holder whose Sender is slow is cut off when it stands
// in another's way.
//
// A Budget is safe for concurrent use. A Share belongs to one goroutine at a time.
package budget

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

const (
	// maxSmall is the size up to which a share is small.
	maxSmall = 1 << 20
	// evictEvery is how often the first in line looks for slow senders.
	evictEvery = 250 * time.Millisecond
)

// Why Wait fails.
var (
	ErrTooLarge = errors.New("more than the budget can ever grant")
	ErrBusy     = errors.New("others hold all of the budget")
)

// Budget is a number of bytes.
type Budget struct {
	// Shares of more than small bytes may together have largest.
	capacity, largest, small int64

	mu sync.Mutex
	// smalls and larges are the two sizes of share.
	smalls, larges class
	// receiving holds the shares that may have to wait for their sender.
	receiving map[*Share]struct{}
}

type class struct {
	used    int64
	waiting []*waiter
}

type waiter struct {
	share   *Share
	size    int64
	granted chan struct{}
}

// New returns a budget of so many bytes.
func New(capacity int64) *Budget {
	reserve := capacity / 16
	return &Budget{capacity: capacity, largest: capacity - reserve, small: min(maxSmall, reserve), receiving: map[*Share]struct{}{}}
}

// Largest is the most that one share can be.
func (b *Budget) Largest() int64 { return b.largest }

// Used is the sum of all shares.
func (b *Budget) Used() int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.smalls.used + b.larges.used
}

// Share is one holder's part of a budget. It must not be copied once it has grown.
type Share struct {
	budget *Budget
	sender *Sender
	size   int64
}

// Share returns an empty share. sender is whom its holder may have to wait for, or nil.
func (b *Budget) Share(sender *Sender) Share { return Share{budget: b, sender: sender} }

// Size is the number of bytes that the share has.
func (s *Share) Size() int64 { return s.size }

// Grow makes the share at least size bytes if that takes no waiting, and reports whether it is.
func (s *Share) Grow(size int64) bool {
	if size <= s.size {
		return true
	}
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.growNow(s, size)
}

// Wait makes the share at least size bytes, waiting for its turn until ctx ends or timeout has passed.
// A holder that can start its work again should shrink its share to nothing first: holders that
// wait for each other get no further until one gives up.
func (s *Share) Wait(ctx context.Context, size int64, timeout time.Duration) error {
	b := s.budget
	if size <= s.size {
		return nil
	} else if size > b.largest {
		return ErrTooLarge
	}
	w := b.growOrQueue(s, size)
	if w == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	ticker := time.NewTicker(evictEvery)
	defer ticker.Stop()
	for {
		for _, sender := range b.inTheWayOf(w) {
			sender.cutOff()
		}
		select {
		case <-w.granted:
			return nil
		case <-ctx.Done():
			return b.leave(w)
		case <-ticker.C:
		}
	}
}

// Shrink gives back all but size bytes.
func (s *Share) Shrink(size int64) {
	if size >= s.size {
		return
	}
	b := s.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.resize(s, size)
	b.grant()
}

func (b *Budget) classOf(size int64) *class {
	if size > b.small {
		return &b.larges
	}
	return &b.smalls
}

// isIn reports whether the share has had its turn among those of that size. It may then grow ahead
// of the line, since it frees its bytes soonest by finishing.
func (s *Share) isIn(c *class) bool { return s.size > 0 && s.budget.classOf(s.size) == c }

func (b *Budget) growNow(s *Share, size int64) bool {
	c := b.classOf(size)
	if len(c.waiting) > 0 && !s.isIn(c) || !b.fits(s, size) {
		return false
	}
	b.resize(s, size)
	return true
}

func (b *Budget) fits(s *Share, size int64) bool {
	c := b.classOf(size)
	inClass := c.used + size
	if s.isIn(c) {
		inClass -= s.size
	}
	switch {
	case b.smalls.used+b.larges.used-s.size+size > b.capacity:
		return false
	case c == &b.larges:
		return inClass <= b.largest
	default:
		// Small shares that come and go must not keep the first large one waiting for ever.
		return len(b.larges.waiting) == 0 || inClass <= b.capacity-b.larges.waiting[0].size
	}
}

func (b *Budget) resize(s *Share, size int64) {
	b.classOf(s.size).used -= s.size
	b.classOf(size).used += size
	s.size = size
	switch {
	case s.sender == nil:
	case size > 0 && s.sender.mayStall():
		b.receiving[s] = struct{}{}
	default:
		delete(b.receiving, s)
	}
}

// growOrQueue returns nil if the share has grown.
func (b *Budget) growOrQueue(s *Share, size int64) *waiter {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.growNow(s, size) {
		return nil
	}
	w, c := &waiter{share: s, size: size, granted: make(chan struct{})}, b.classOf(size)
	if s.isIn(c) {
		c.waiting = slices.Insert(c.waiting, 0, w)
	} else {
		c.waiting = append(c.waiting, w)
	}
	return w
}

func (b *Budget) grant() {
	for _, c := range [...]*class{&b.larges, &b.smalls} {
		for len(c.waiting) > 0 && b.fits(c.waiting[0].share, c.waiting[0].size) {
			w := c.waiting[0]
			c.waiting[0], c.waiting = nil, c.waiting[1:]
			b.resize(w.share, w.size)
			close(w.granted)
		}
	}
}

// leave takes w out of the line. It returns nil if w's turn has just come.
func (b *Budget) leave(w *waiter) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	c := b.classOf(w.size)
	i := slices.Index(c.waiting, w)
	if i < 0 {
		return nil
	}
	c.waiting = slices.Delete(c.waiting, i, i+1)
	b.grant()
	return ErrBusy
}

// inTheWayOf returns the slow senders that must go before w can fit, if w is first in line. The
// others' shares come back by themselves. It takes the largest, so as to cut off the fewest.
func (b *Budget) inTheWayOf(w *waiter) (senders []*Sender) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if line := b.classOf(w.size).waiting; len(line) == 0 || line[0] != w {
		return nil
	}
	var slow []*Share
	all, large := w.size, w.size
	count := func(s *Share, sign int64) {
		if all += sign * s.size; s.size > b.small {
			large += sign * s.size
		}
	}
	for s := range b.receiving {
		if s != w.share && s.sender.isSlow() {
			slow = append(slow, s)
			count(s, 1)
		}
	}
	slices.SortFunc(slow, func(x, y *Share) int { return cmp.Compare(y.size, x.size) })
	for _, s := range slow {
		if all <= b.capacity && (w.size <= b.small || large <= b.largest) {
			break
		}
		senders = append(senders, s.sender)
		count(s, -1)
	}
	return senders
}
