package ingest

import (
	"context"
	"io"
	"sync"

	"github.com/chproxy-wal/chproxy-wal/internal/budget"
	"github.com/chproxy-wal/chproxy-wal/internal/format/body"
)

// feed decodes a stream's source on a goroutine of its own, so that the stream can cut a batch
// while the sender is silent. It sets no limit on size or silence.
type feed struct {
	decoded body.Reader
	// memory covers held, which is the buffer and the decompressor's window. It is apart from the
	// stream's share because another goroutine grows it.
	memory budget.Share
	held   int64

	// The receiver of a part sends on taken when it no longer needs the text.
	parts   chan part
	taken   chan struct{}
	stopped chan struct{}
	running sync.WaitGroup
}

// part is the result of one read.
type part struct {
	text []byte
	err  error
}

// newFeed reads nothing yet.
func newFeed(ctx context.Context, src io.Reader, encoding string, memory budget.Share) (*feed, error) {
	f := &feed{memory: memory, parts: make(chan part), taken: make(chan struct{}, 1), stopped: make(chan struct{})}
	reserve := func(bytes int64) error {
		f.held += bytes
		return f.memory.Wait(ctx, f.held, growTimeout)
	}
	err := f.decoded.Reset(src, body.Options{Encoding: encoding, Reserve: reserve})
	if err == nil {
		err = reserve(readSize)
	}
	if err != nil {
		f.close()
		return nil, err
	}
	return f, nil
}

func (f *feed) start() {
	f.running.Go(func() {
		buffer := make([]byte, readSize)
		for {
			n, err := f.decoded.Read(buffer)
			select {
			case f.parts <- part{buffer[:n], err}:
				<-f.taken
			case <-f.stopped:
				return
			}
			if err != nil {
				return
			}
		}
	})
}

// close waits for a read that is under way.
func (f *feed) close() {
	close(f.stopped)
	f.running.Wait()
	_ = f.decoded.Close() // never fails
	f.memory.Shrink(0)
}
