package budget

import (
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

const mib = 1 << 20

func TestLargeSharesTakeTurnsAndSmallOnesPass(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(64 * mib)
		var mu sync.Mutex
		var order []int64
		var holders sync.WaitGroup
		sizes := []int64{40 * mib, 60 * mib, 10 * mib, 55 * mib}
		for _, size := range sizes {
			holders.Go(func() {
				s := b.Share(nil)
				defer s.Shrink(0)
				if err := s.Wait(t.Context(), size, time.Minute); err != nil {
					t.Error(err)
				}
				mu.Lock()
				order = append(order, size)
				mu.Unlock()
				time.Sleep(time.Second)
			})
			synctest.Wait()
		}
		for range 4 {
			small := b.Share(nil)
			if !small.Grow(mib) {
				t.Error("a small share had to wait")
			}
			small.Shrink(0)
			time.Sleep(900 * time.Millisecond)
		}
		if holders.Wait(); !slices.Equal(order, sizes) || b.Used() != 0 {
			t.Errorf("granted %v, and %d bytes are still in use", order, b.Used())
		}
	})
}

func TestAFloodOfSmallSharesStarvesNoLargeOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, end := New(64*mib), time.Now().Add(5*time.Second)
		var holders sync.WaitGroup
		defer holders.Wait()
		for n := range 200 {
			holders.Go(func() {
				for s, dice := b.Share(nil), rand.New(rand.NewPCG(uint64(n), 0)); time.Now().Before(end); s.Shrink(0) {
					if err := s.Wait(t.Context(), 1+dice.Int64N(mib), time.Minute); err != nil || b.Used() > 64*mib {
						t.Errorf("%v with %d bytes in use", err, b.Used())
					}
					time.Sleep(time.Duration(1+dice.IntN(200)) * time.Millisecond)
				}
			})
		}
		time.Sleep(time.Second)
		large := b.Share(nil)
		if err := large.Wait(t.Context(), b.Largest(), time.Second); err != nil {
			t.Error(err)
		}
		large.Shrink(0)
	})
}

func TestAWaitThatFailsLeavesNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(64 * mib)
		first, second, third := b.Share(nil), b.Share(nil), b.Share(nil)
		if err := first.Wait(t.Context(), 64*mib, time.Hour); !errors.Is(err, ErrTooLarge) || !first.Grow(30*mib) {
			t.Fatal(err)
		}
		if err := second.Wait(t.Context(), 40*mib, time.Second); !errors.Is(err, ErrBusy) || !third.Grow(30*mib) || b.Used() != 60*mib {
			t.Errorf("%v with %d bytes in use", err, b.Used())
		}
	})
}

type pipeInterrupter struct{ *io.PipeWriter }

func (p pipeInterrupter) Interrupt() { p.CloseWithError(io.ErrClosedPipe) }

// hold keeps a share for a sender of so many bytes each 100 ms, for 10 s, and gives the reader's error.
func hold(b *Budget, size int64, bytes int) <-chan error {
	src, dst := io.Pipe()
	sender, result := new(Sender), make(chan error, 1)
	sender.Reset(src, pipeInterrupter{dst})
	s := b.Share(sender)
	s.Grow(size)
	go func() {
		for range 100 {
			if time.Sleep(100 * time.Millisecond); bytes > 0 {
				_, _ = dst.Write(make([]byte, bytes))
			}
		}
		dst.Close()
	}()
	go func() {
		_, err := io.Copy(io.Discard, sender)
		s.Shrink(0)
		result <- err
	}()
	return result
}

func TestOnlySlowSendersThatAreInTheWayAreCutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(64 * mib)
		fast, idle, trickling, modest := hold(b, 20*mib, 16<<10), hold(b, 19*mib, 0), hold(b, 18*mib, 1), hold(b, 2*mib, 0)
		s := b.Share(nil)
		if err := s.Wait(t.Context(), 50*mib, time.Minute); err != nil {
			t.Fatal(err)
		}
		got := []error{<-fast, <-idle, <-trickling, <-modest}
		if want := []error{nil, ErrSlowSender, ErrSlowSender, nil}; !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
		time.Sleep(time.Minute)
	})
}

func TestACacheIsBoundedByBytes(t *testing.T) {
	c := NewCache[string, int](100)
	for i, key := range []string{"a", "b", "b", "c"} {
		c.Add(key, i, 40)
		c.Get("a")
	}
	for key, want := range map[string]bool{"a": true, "b": false, "c": true} {
		if _, ok := c.Get(key); ok != want {
			t.Errorf("%s is kept: %v", key, ok)
		}
	}
}
