package httpapi

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/budget"
	"github.com/chproxy-wal/chproxy-wal/internal/format/body"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
)

// maxPooledScratch keeps the buffer of a long statement from being held for ever.
const maxPooledScratch = 16 << 10

// query is a request on ClickHouse's interface.
type query struct {
	request
	// rawParams are the URL's parameters, and those of a form if fromForm is set.
	rawParams string
	// fromForm means that body holds the text of a form's query, and not the form.
	fromForm bool
	// form is the statement of a form that is passed on as it came.
	form   *formStatement
	target *target
	labels labels
	head   statement.Statement
	// bodyAt is where the HTTP body starts in the text of body, after what came in the URL.
	bodyAt int
	// small means that the request may be read before its credentials are checked.
	small bool
	// scratch is reused by the next query.
	scratch []byte
}

// serveQuery is ClickHouse's HTTP interface.
func (s *Server) serveQuery(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPost && r.URL.RawQuery == "" {
		serveOK(w, r)
		return
	}
	q, _ := s.idleQueries.Get().(*query)
	q.request = s.newRequest(w, r)
	defer func() {
		q.closeBody()
		if *q = (query{scratch: q.scratch[:0]}); cap(q.scratch) <= maxPooledScratch {
			s.idleQueries.Put(q)
		}
	}()
	if err := s.runQuery(q); err != nil {
		s.refuse(&q.request, err, q.writeException)
	}
}

func (s *Server) runQuery(q *query) error {
	r := q.r
	if r.Method == http.MethodPost && r.ContentLength == 0 && r.ProtoMajor == 1 && header(r, "Content-Length") == "" {
		return noLength.errorf("A POST needs a Content-Length header or chunked encoding")
	}
	if err := s.findTarget(q, r.URL.RawQuery); err != nil {
		return err
	}
	src := q.source()
	src.Blocks, src.SkipChecksums = q.target.blocks, q.target.skipChecksums
	q.small = src.Encoding == "" && !src.Blocks && r.ContentLength >= 0 && src.Size+int64(len(r.URL.RawQuery)) < budget.FreeHead
	if strings.HasPrefix(header(r, "Content-Type"), "multipart/form-data") {
		return s.runForm(q, src)
	}
	return s.runStatement(q, src)
}

// runStatement finds the statement in the URL or in src, and queues it or passes it on.
func (s *Server) runStatement(q *query, src ingest.Source) (err error) {
	if q.target.head == nil {
		src.Prefix, q.bodyAt = q.target.prefix, len(q.target.prefix)
	}
	if q.fromForm {
		err = q.body.Replace(src)
	} else {
		q.body, err = s.core.OpenBody(q.r.Context(), src)
	}
	if err != nil {
		return err
	}
	if q.target.head != nil {
		q.head = *q.target.head
	} else if err := s.peek(q, q.readStatement); err != nil {
		return err
	}
	switch {
	case q.head.Kind != statement.Insert:
		return s.forward(q)
	case q.r.Method != http.MethodPost:
		return readOnly.errorf("Cannot execute query in readonly mode: over HTTP, an insert needs the method POST")
	case s.hasSessionState(q):
		return s.forward(q)
	}
	err = s.insert(q)
	if direct, ok := errors.AsType[*ingest.DirectError](err); ok {
		if err = s.forward(q); err != nil && refusalOf(err).Kind == ingest.Unreachable {
			return ingest.Unreachable.Errorf("%v. It needs ClickHouse, since %v", err, direct)
		}
	}
	return err
}

// authenticate checks the credentials of a request that is not small. Those of a small one are
// checked by the insert, or by the server that it is passed on to.
func (s *Server) authenticate(q *query) error {
	if q.small {
		return nil
	}
	err := s.core.Authenticate(q.target.caller)
	if err == nil {
		q.trust()
	}
	return err
}

// peek has read look at the start of the query's body.
func (s *Server) peek(q *query, read func(io.Reader) error) error {
	if err := s.authenticate(q); err != nil {
		return err
	}
	return q.body.Peek(read)
}

// insert queues the query's rows and acknowledges them.
func (s *Server) insert(q *query) error {
	options, err := q.writeOptions(q.labels.token, q.target.wait)
	if err != nil {
		return err
	}
	options.Parameters, options.QueryID = q.target.parameters, printable(q.labels.queryID)
	insert, err := s.core.Prepare(q.r.Context(), q.target.caller, q.head)
	if err != nil {
		return err
	}
	q.trust()
	receipt, err := insert.Write(q.r.Context(), q.body, options)
	if err != nil {
		return err
	}
	s.metrics.HTTP.Queued()
	return q.ack(receipt, options.Wait)
}

// readStatement reads no more of the text than it takes to tell what the query is.
func (q *query) readStatement(src io.Reader) error {
	text := q.scratch[:0]
	for size := 4 << 10; ; size *= 2 {
		text = slices.Grow(text, size-len(text))
		n, complete, err := body.Fill(src, text[len(text):size])
		if err != nil {
			return err
		}
		text = text[:len(text)+n]
		q.scratch = text
		if complete && len(bytes.TrimSpace(text)) == 0 {
			return badSyntax.errorf("Empty query")
		}
		if head, ok := statement.Parse(text, complete, q.target.parameters.lookUp); ok {
			q.head = head
			return nil
		}
	}
}
