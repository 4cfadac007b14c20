package httpapi

import (
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"net/url"
	"strconv"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
)

// maxFields bounds the fields of a multipart form. ClickHouse by default takes 128 KiB in each.
const maxFields = 1 << 20

// serveForm serves a multipart request. Its query and param_ fields go on where the URL ends. Its
// files are external tables, which only the server can make use of.
func (c *call) serveForm(q *query) error {
	if err := c.open("", q.decoding); err != nil {
		return err
	}
	fields, files, err := c.readForm()
	if err != nil {
		return err
	}
	params, err := parseParams(c.r.URL.RawQuery)
	if err != nil {
		return err
	}
	text := params.Get("query") + fields.Get("query")
	for name, values := range fields {
		params[name] = append(params[name], values...)
	}
	head, _ := statement.Parse([]byte(text), true, (&target{params: params}).parameter)
	if head.Kind != statement.Insert || files {
		q.Kind, q.Temporary = head.Kind, head.Temporary
		return c.forward(q)
	}

	// The same insert as a plain request needs no other code.
	params.Del("query")
	params.Del("decompress")
	c.closeBody()
	c.r = c.r.Clone(c.r.Context())
	c.r.URL.RawQuery, c.r.ContentLength = params.Encode(), int64(len(text))
	c.r.Header.Set("Content-Length", strconv.Itoa(len(text)))
	c.r.Header.Del("Content-Type")
	c.r.Header.Del("Content-Encoding")
	c.wire = wire{body: strings.NewReader(text)}
	return c.serve()
}

// readForm reads the fields up to the first file, or else the whole body.
func (c *call) readForm() (fields url.Values, files bool, err error) {
	_, attributes, _ := mime.ParseMediaType(c.header("Content-Type")) // without a boundary, NextPart fails
	form, room := multipart.NewReader(c, attributes["boundary"]), int64(maxFields)
	for fields = (url.Values{}); ; {
		part, err := form.NextPart()
		if err == io.EOF { //nolint:errorlint // a wrapped EOF is a form that was cut off
			_, err = io.Copy(io.Discard, c)
			return fields, false, err
		}
		if err == nil && part.FileName() != "" {
			return fields, true, nil
		}
		var value []byte
		if err == nil {
			value, err = io.ReadAll(io.LimitReader(part, room+1))
		}
		if _, ours := errors.AsType[*refusal](err); ours {
			return nil, false, err
		} else if err != nil {
			return nil, false, badArgument.because("Cannot read the multipart form: %v", err)
		}
		name := part.FormName()
		if room -= int64(len(name) + len(value) + 1); room < 0 {
			return nil, false, tooLarge.because("The form's fields have more than %d bytes", maxFields)
		}
		if name == "query" || strings.HasPrefix(name, "param_") {
			fields.Add(name, string(value))
		}
	}
}
