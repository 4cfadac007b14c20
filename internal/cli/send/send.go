// Package send loads files and pipes through a proxy's stream route, each row once.
//
// Every input is a named stream. After a broken connection the sender presents rows again, and the
// proxy passes over those that it holds. So the sender keeps no state on disk, and parses nothing
// but Parquet.
//
// A Sender belongs to one goroutine.
package send

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/chproxy-wal/chproxy-wal/internal/cli/client"
	"github.com/chproxy-wal/chproxy-wal/internal/ops/report"
)

const (
	// firstContact is how long a proxy that has never answered is tried: the URL may be wrong.
	firstContact = 10 * time.Second
	// replyTimeout bounds the wait for a reply's head. After it a stream may be quiet for ever.
	replyTimeout = time.Minute
	longestPause = 2 * time.Second
)

// Sender sends inputs to one table.
type Sender struct {
	Client *client.Client
	Table  string
	// Params are the route's options for reading rows.
	Params url.Values
	// RetryFor bounds one outage. Zero waits for ever for a proxy that has answered before.
	RetryFor time.Duration
	Watcher  Watcher

	reached bool
}

// Watcher is told how a transfer goes, on the goroutine that runs it.
type Watcher interface {
	Advanced(Result)
	// SetAside gets some of the rows that went to quarantine, with the input's line numbers.
	SetAside([]report.BadRow)
	// Delayed gets the cause when a delay begins, and Resumed its end.
	Delayed(cause string)
	Resumed()
}

// Result counts an input's rows, good and bad.
type Result struct {
	// Rows are acknowledged, and Earlier of them were so before this transfer.
	Rows, Earlier int64
	// Quarantined may miss rows whose ack was lost.
	Quarantined int64
}

// Input is a File or a Pipe.
type Input interface {
	// Stream returns the name under which the proxy counts the input's rows.
	Stream() string
	Format() string
	// open starts another presentation of all that is not acknowledged.
	open() (presentation, error)
}

// presentation is one request's body. Close may interrupt Read, and may be repeated.
type presentation interface {
	io.ReadCloser
	// from returns the number of rows that count as coming before the body.
	from() int64
	acknowledged(report.Progress)
	// line turns a line of the body into one of the input.
	line(int64) int64
	// fault returns the input's own error, which no retry mends.
	fault() error
}

// Send returns nil once every row is acknowledged. The Result holds after an error too. The
// proxy's refusal is a *client.Error, with the input's line numbers in its BadRows.
func (s *Sender) Send(ctx context.Context, in Input) (Result, error) {
	return (&transfer{Sender: s, in: in}).run(ctx)
}

// Check has the proxy read the rows that it does not hold yet, and store none.
func (s *Sender) Check(ctx context.Context, in Input) (Result, error) {
	return (&transfer{Sender: s, in: in, dryRun: true}).run(ctx)
}

// Renew makes f count as a file of which no row has been sent. One that is new anyway keeps its
// stream, so that a later run finds it loaded.
func (s *Sender) Renew(ctx context.Context, f *File) error {
	held, err := s.Check(ctx, noRows{f})
	if held.Earlier > 0 {
		f.stream = "again-" + rand.Text()
	}
	return err
}

// noRows is an input's stream without its content, to which the proxy answers with its count.
type noRows struct{ Input }

func (noRows) open() (presentation, error) { return &fileBody{text: http.NoBody}, nil }

type transfer struct {
	*Sender
	in     Input
	dryRun bool

	result  Result
	greeted bool
	// delayed is when the present delay began, or zero.
	delayed time.Time
	pauses  *backoff.ExponentialBackOff
}

// broken is a connection that failed without a word from the proxy.
type broken struct{ error }

func (t *transfer) run(ctx context.Context) (Result, error) {
	t.pauses = backoff.NewExponentialBackOff()
	t.pauses.InitialInterval, t.pauses.MaxInterval = 100*time.Millisecond, longestPause
	for {
		err := t.attempt(ctx)
		switch {
		case err == nil:
			return t.result, nil
		case ctx.Err() != nil:
			return t.result, ctx.Err()
		case !isPassing(err):
			return t.result, err
		}
		t.delay(err.Error())
		limit := t.RetryFor
		if limit == 0 && !t.reached {
			limit = firstContact
		}
		if limit > 0 && time.Since(t.delayed) >= limit {
			return t.result, fmt.Errorf("gave up after %s: %w", limit, err)
		}
		select {
		case <-time.After(t.pauses.NextBackOff()):
		case <-ctx.Done():
		}
	}
}

func isPassing(err error) bool {
	if refusal, ok := errors.AsType[*client.Error](err); ok {
		switch refusal.Status {
		// A conflict is an earlier connection's last batch, stored after this one began.
		case http.StatusConflict, http.StatusRequestTimeout, http.StatusTooManyRequests,
			http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
			return true
		}
	}
	_, ok := errors.AsType[broken](err)
	return ok
}

func (t *transfer) delay(cause string) {
	if t.delayed.IsZero() {
		t.delayed = time.Now()
		t.Watcher.Delayed(cause)
	}
}

func (t *transfer) resume() {
	if !t.delayed.IsZero() {
		t.delayed = time.Time{}
		t.pauses.Reset()
		t.Watcher.Resumed()
	}
}

func (t *transfer) attempt(ctx context.Context) error {
	body, err := t.in.open()
	if err != nil {
		return err
	}
	defer body.Close()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// net/http returns from a failed request only when the body's Read does.
	context.AfterFunc(ctx, func() { _ = body.Close() })

	deadline := time.AfterFunc(replyTimeout, cancel)
	reply, err := t.Client.Do(ctx, http.MethodPost, "/v1/stream/"+url.PathEscape(t.Table), t.params(body), body)
	deadline.Stop()
	if _, answered := errors.AsType[*client.Error](err); answered {
		t.reached = true
		return err
	} else if err != nil {
		err = broken{err}
	} else {
		defer reply.Body.Close()
		t.reached = true
		began := time.Now()
		err = t.follow(reply.Body, body)
		// A quiet pipe acknowledges nothing, so only its connection's age shows that an outage ended.
		if time.Since(began) > longestPause {
			t.delayed = time.Time{}
		}
	}
	if _, silent := errors.AsType[broken](err); silent && body.fault() != nil {
		return body.fault()
	}
	return err
}

func (t *transfer) params(body presentation) url.Values {
	params := url.Values{"stream": {t.in.Stream()}, "from": {strconv.FormatInt(body.from(), 10)}}
	maps.Copy(params, t.Params)
	if format := t.in.Format(); format == Parquet {
		params.Set("format", "json")
		params.Set("binary", "1")
	} else if format != "" {
		params.Set("format", format)
	}
	if t.dryRun {
		params.Set("dry_run", "1")
	}
	params.Set("acked", strconv.FormatInt(t.result.Rows, 10))
	return params
}

// follow reads the reply's lines until the last.
func (t *transfer) follow(reply io.Reader, body presentation) error {
	lines, quarantined := json.NewDecoder(reply), t.result.Quarantined
	for first := true; ; first = false {
		var p report.Progress
		if err := lines.Decode(&p); err != nil {
			if _, foreign := errors.AsType[*json.SyntaxError](err); foreign {
				return errors.New("the reply is not chproxy-wal's; is --url right?")
			}
			return broken{fmt.Errorf("the connection to the proxy broke: %w", err)}
		}
		if !t.greeted {
			t.greeted, t.result.Earlier = true, p.Rows
		}
		for i := range p.BadRows {
			p.BadRows[i].Line = body.line(p.BadRows[i].Line)
		}
		// A greeting alone ends no delay: a proxy with a broken disk greets every attempt.
		if p.Done || !first && p.Rows > t.result.Rows {
			t.resume()
		}
		t.result.Rows, t.result.Quarantined = p.Rows, quarantined+p.Quarantined
		body.acknowledged(p)
		t.Watcher.Advanced(t.result)
		switch {
		case p.Error != "":
			return &client.Error{Status: p.Status, Message: p.Error, BadRows: p.BadRows}
		case len(p.BadRows) > 0:
			t.Watcher.SetAside(p.BadRows)
		case p.Waiting != "":
			t.delay(p.Waiting)
		}
		if p.Done {
			return nil
		}
	}
}
