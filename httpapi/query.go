package httpapi

import (
	"bytes"
	"cmp"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
)

// query is a request on ClickHouse's interface, with its statement found.
type query struct {
	*target
	labels
	statement.Statement
	// bodyAt and dataAt are where the body and an insert's rows start in the call's text.
	bodyAt, dataAt int
}

// serveQuery is ClickHouse's HTTP interface.
func (s *Server) serveQuery(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPost && r.URL.RawQuery == "" {
		serveOK(w, r)
		return
	}
	c := s.begin(w, r)
	defer c.end()
	if err := c.serve(); err != nil {
		c.refuse(err, c.writeException)
	}
}

func (c *call) serve() (err error) {
	post := c.r.Method == http.MethodPost
	if post && c.r.ContentLength == 0 && c.r.ProtoMajor == 1 && c.header("Content-Length") == "" {
		return noLength.because("A POST needs a Content-Length header or chunked encoding")
	}
	q := &c.query
	*q = query{}
	if q.target, q.labels, err = c.findTarget(); err != nil {
		return err
	}
	q.queryID = cmp.Or(q.queryID, c.header("X-Clickhouse-Query-Id"))

	switch {
	case strings.HasPrefix(c.header("Content-Type"), "multipart/form-data"):
		return c.serveForm(q)
	case q.head != nil:
		q.Statement = *q.head
		err = c.open("", q.decoding)
	default:
		if err = c.open(q.prefix, q.decoding); err == nil {
			q.Statement, err = c.readStatement(q.target)
			q.bodyAt, q.dataAt = len(q.prefix), q.Data
		}
	}
	switch {
	case err != nil:
		return err
	case q.Kind != statement.Insert:
		return c.forward(q)
	case !post:
		return readOnly.because("Cannot execute query in readonly mode: over HTTP, an insert needs the method POST")
	case c.hasSessionState(q):
		return c.forward(q)
	}
	return c.insert(q)
}

// readStatement reads no more of the text than it takes to tell what the query is.
func (c *call) readStatement(t *target) (statement.Statement, error) {
	text := c.scratch[:0]
	for size := 4 << 10; ; size *= 2 {
		text = slices.Grow(text, size-len(text))
		n, complete, err := fill(c, text[len(text):size])
		if err != nil {
			return statement.Statement{}, err
		}
		text = text[:len(text)+n]
		c.scratch = text
		if complete && len(bytes.TrimSpace(text)) == 0 {
			return statement.Statement{}, badSyntax.because("Empty query")
		}
		if head, ok := statement.Parse(text, complete, t.parameter); ok {
			return head, nil
		}
	}
}

// fill reads until p is full or src ends. io.ReadFull would not tell src's end from its being cut.
func fill(src io.Reader, p []byte) (n int, ended bool, err error) {
	for n < len(p) && err == nil {
		var more int
		more, err = src.Read(p[n:])
		n += more
	}
	if err == io.EOF {
		return n, true, nil
	}
	return n, false, err
}
