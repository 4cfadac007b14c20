package send

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"

	"github.com/chproxy-wal/chproxy-wal/internal/cli/display"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

const (
	readSize = 64 << 10
	// maxUnacknowledged is reached only by input that holds no rows. It is above the proxy's limit on one.
	maxUnacknowledged = 256 << 20
)

// Pipe is an input that can be read once. It is read only as fast as the connection takes it, so
// what is kept for a retry is no more than the sockets' buffers and the proxy's open batch.
//
// A retry presents the head, which is the input up to the first ack, and then what is not
// acknowledged. The head's rows are passed over again; it is there for the header or the opening
// bracket, whose end only the proxy's parser can find.
type Pipe struct {
	stream, format string

	mu      sync.Mutex
	changed *sync.Cond
	head    []byte
	// window is the input from the offset start on, which follows so many rows.
	window         []byte
	start          int64
	rows, headRows int64
	// headInArray and inArray say whether the head ends, and the window starts, inside a JSON array.
	headInArray, inArray bool
	// droppedLines lay between the head and the window.
	droppedLines int64
	wanted       bool
	// err is io.EOF at the input's end.
	err error
}

// NewPipe starts a goroutine that lives until src ends or the process does: a read from a pipe
// cannot be called off.
func NewPipe(src io.Reader, format string) *Pipe {
	p := &Pipe{stream: "pipe-" + rand.Text(), format: format}
	p.changed = sync.NewCond(&p.mu)
	go p.pump(src)
	return p
}

// Stream returns a name that no other run has.
func (p *Pipe) Stream() string { return p.stream }

// Format is empty if none was given.
func (p *Pipe) Format() string { return p.format }

func (p *Pipe) pump(src io.Reader) {
	text, err := unpack(src, p.format)
	buffer := make([]byte, readSize)
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.err = err; p.err == nil; p.changed.Broadcast() {
		for !p.wanted {
			p.changed.Wait()
		}
		p.mu.Unlock()
		n, err := text.Read(buffer)
		p.mu.Lock()
		p.window, p.wanted, p.err = append(p.window, buffer[:n]...), false, err
		if len(p.window) > maxUnacknowledged {
			p.err = fmt.Errorf("%s of input hold no whole row", display.Bytes(maxUnacknowledged))
		}
	}
	p.changed.Broadcast()
}

func (p *Pipe) open() (presentation, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	// The gap may hold the end of one array or the start of another.
	head := slices.Clip(p.head)
	switch {
	case p.inArray && !p.headInArray:
		head = append(head, '[')
	case !p.inArray && p.headInArray:
		head = append(head, ']')
	}
	return &pipeBody{
		pipe: p, head: head, at: p.start,
		gapBytes: p.start - int64(len(head)), gapRows: p.rows - p.headRows, gapLines: p.droppedLines,
	}, nil
}

// pipeBody is guarded by its pipe's mutex.
type pipeBody struct {
	pipe *Pipe
	// head is what is left to present of it, and at the input's offset that follows.
	head []byte
	at   int64
	// The gap is the input that this body leaves out.
	gapBytes, gapRows, gapLines int64
	closed                      bool
	failed                      error
}

func (b *pipeBody) Read(dst []byte) (int, error) {
	p := b.pipe
	p.mu.Lock()
	defer p.mu.Unlock()
	for !b.closed {
		switch unread := p.window[b.at-p.start:]; {
		case len(b.head) > 0:
			n := copy(dst, b.head)
			b.head = b.head[n:]
			return n, nil
		case len(unread) > 0:
			n := copy(dst, unread)
			b.at += int64(n)
			return n, nil
		case p.err != nil:
			if !errors.Is(p.err, io.EOF) {
				b.failed = p.err
			}
			return 0, p.err
		case !p.wanted:
			p.wanted = true
			p.changed.Broadcast()
		}
		p.changed.Wait()
	}
	return 0, os.ErrClosed
}

func (b *pipeBody) Close() error {
	b.pipe.mu.Lock()
	defer b.pipe.mu.Unlock()
	b.closed = true
	b.pipe.changed.Broadcast()
	return nil
}

func (b *pipeBody) acknowledged(progress report.Progress) {
	p := b.pipe
	p.mu.Lock()
	defer p.mu.Unlock()
	end := progress.Bytes + b.gapBytes
	if progress.Bytes == 0 || end <= p.start || end > b.at {
		return
	}
	done := p.window[:end-p.start]
	if p.head == nil {
		p.head, p.headRows, p.headInArray = bytes.Clone(done), progress.Rows, progress.InArray
	} else {
		p.droppedLines += int64(bytes.Count(done, []byte{'\n'}))
	}
	p.window, p.start, p.rows, p.inArray = p.window[len(done):], end, progress.Rows, progress.InArray
}

func (b *pipeBody) from() int64        { return b.gapRows }
func (b *pipeBody) line(n int64) int64 { return n + b.gapLines }

func (b *pipeBody) fault() error {
	b.pipe.mu.Lock()
	defer b.pipe.mu.Unlock()
	return b.failed
}
