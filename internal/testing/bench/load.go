package main

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
)

// load is inserts as raw bytes, sent in turn over kept connections. net/http's client would cost
// more than the proxy that it measures, on the same cores.
type load struct {
	target      endpoint
	rows        int
	connections int
	requests    [][]byte
	// greet and exchange are nil for HTTP.
	greet    func(conn net.Conn, replies *bufio.Reader) error
	exchange func(conn net.Conn, replies *bufio.Reader, request []byte) (ok, closing bool, err error)
}

func (s shape) newLoad(ctx context.Context, target endpoint, tables []string, settings string, rows int) (*load, error) {
	l := &load{target: target, rows: rows, connections: connectionsFor(rows)}
	for i, body := range s.bodies(rows, len(tables)) {
		r, err := target.request(ctx, http.MethodPost, s.insertPath(tables[i%len(tables)], settings), body)
		if err != nil {
			return nil, err
		}
		r.Header = http.Header{"Authorization": r.Header["Authorization"], "Content-Type": {"application/x-ndjson"}, "User-Agent": {""}}
		var raw bytes.Buffer
		if err := r.Write(&raw); err != nil {
			return nil, err
		}
		l.requests = append(l.requests, raw.Bytes())
	}
	return l, nil
}

func connectionsFor(rows int) int {
	switch {
	case rows < 100:
		return 256
	case rows < 1000:
		return 32
	}
	return 4
}

// outcome is what a load got.
type outcome struct {
	// rows were acknowledged.
	rows    int64
	refused int
	// latencies are of the acknowledged requests, sorted.
	latencies []time.Duration
}

func quantile(sorted []time.Duration, q float64) time.Duration {
	return sorted[int(q*float64(len(sorted)-1))]
}

// run sends for that long, then waits for the replies that are due.
func (l *load) run(ctx context.Context, length time.Duration) (total outcome, err error) {
	deadline := time.Now().Add(length)
	outcomes := make([]outcome, l.connections)
	group, ctx := errgroup.WithContext(ctx)
	for n := range outcomes {
		group.Go(func() (err error) {
			next := n * len(l.requests) / l.connections
			for err == nil && time.Now().Before(deadline) {
				err = l.converse(ctx, deadline, &next, &outcomes[n])
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return total, err
	}
	for _, o := range outcomes {
		total.rows, total.refused = total.rows+o.rows, total.refused+o.refused
		total.latencies = append(total.latencies, o.latencies...)
	}
	if total.rows == 0 {
		return total, fmt.Errorf("%s took no insert and refused %d", l.target.url, total.refused)
	}
	slices.Sort(total.latencies)
	return total, nil
}

// converse uses one connection until the deadline, or until the server announces its end.
func (l *load) converse(ctx context.Context, deadline time.Time, next *int, o *outcome) error {
	conn, err := l.dial(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := conn.SetDeadline(deadline.Add(2 * time.Minute)); err != nil {
		return err
	}
	replies := bufio.NewReaderSize(conn, 16<<10)
	exchange := exchangeHTTP
	if l.greet != nil {
		if exchange, err = l.exchange, l.greet(conn, replies); err != nil {
			return cmp.Or(ctx.Err(), err)
		}
	}
	for sent := time.Now(); sent.Before(deadline); *next++ {
		ok, closing, err := exchange(conn, replies, l.requests[*next%len(l.requests)])
		if err != nil {
			return cmp.Or(ctx.Err(), fmt.Errorf("reading a reply of %s: %w", l.target.url, err))
		}
		now := time.Now()
		if ok {
			o.rows += int64(l.rows)
			o.latencies = append(o.latencies, now.Sub(sent))
		} else {
			o.refused++
		}
		if sent = now; closing {
			break
		}
	}
	return nil
}

func (l *load) dial(ctx context.Context) (net.Conn, error) {
	u := l.target.url
	address := net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), u.Scheme))
	if u.Scheme == "https" {
		return new(tls.Dialer).DialContext(ctx, "tcp", address)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", address)
}

func exchangeHTTP(conn net.Conn, replies *bufio.Reader, request []byte) (ok, closing bool, err error) {
	if _, err := conn.Write(request); err != nil {
		return false, false, err
	}
	return readReply(replies)
}

// readReply skips one HTTP reply, and allocates nothing unless it is chunked.
func readReply(r *bufio.Reader) (ok, closing bool, err error) {
	line, err := r.ReadSlice('\n')
	if err != nil {
		return false, false, err
	}
	if !bytes.HasPrefix(line, []byte("HTTP/1.")) {
		return false, false, errors.New("it is not HTTP")
	}
	_, status, _ := bytes.Cut(line, []byte(" "))
	ok = bytes.HasPrefix(status, []byte("200"))
	length, chunked := 0, false
	for err == nil {
		if line, err = r.ReadSlice('\n'); len(line) <= len("\r\n") {
			break
		}
		name, value, _ := bytes.Cut(line, []byte(":"))
		is := func(want string) bool { return len(name) == len(want) && bytes.EqualFold(name, []byte(want)) }
		switch {
		case is("Content-Length"):
			length, err = strconv.Atoi(string(bytes.TrimSpace(value)))
		case is("Transfer-Encoding"):
			chunked = true
		case is("Connection"):
			closing = bytes.EqualFold(bytes.TrimSpace(value), []byte("close"))
		case is("X-ClickHouse-Exception-Code"):
			ok = false
		}
	}
	if err == nil && chunked {
		// The reader leaves the blank line after the last chunk.
		_, err = io.Copy(io.Discard, httputil.NewChunkedReader(r))
		length = len("\r\n")
	}
	if err == nil {
		_, err = r.Discard(length)
	}
	return ok, closing, err
}
