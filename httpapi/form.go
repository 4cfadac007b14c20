package httpapi

import (
	"io"
	"mime"
	"mime/multipart"
	"net/url"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
)

// maxFields bounds the fields of a multipart form. ClickHouse by default takes 128 KiB in each.
// Each counts fieldCost more, for its entries in maps.
const (
	maxFields = 1 << 20
	fieldCost = 128
)

// formStatement is what the URL and a form's fields say, up to its first file.
type formStatement struct {
	text       string
	parameters parameters
}

// runForm serves a multipart request. Its query and param_ fields go on where the URL ends. Its
// files are external tables, which only the server can make use of.
func (s *Server) runForm(q *query, src ingest.Source) (err error) {
	if q.body, err = s.core.OpenBody(q.r.Context(), src); err != nil {
		return err
	}
	var fields url.Values
	var files bool
	err = s.peek(q, func(text io.Reader) (err error) {
		fields, files, err = readForm(text, header(q.r, "Content-Type"))
		return err
	})
	if err != nil {
		return err
	}
	params, err := parseParams(q.rawParams)
	if err != nil {
		return err
	}
	text := params.Get("query") + fields.Get("query")
	for name, values := range fields {
		params[name] = append(params[name], values...)
	}
	head, _ := statement.Parse([]byte(text), true, parametersOf(params).lookUp)
	if head.Kind != statement.Insert || files {
		q.head, q.form = head, &formStatement{text: text, parameters: parametersOf(params)}
		return s.forward(q)
	}

	// From here on the text is the insert's body, and the fields are among its parameters.
	params.Del("query")
	q.fromForm = true
	if err := s.findTarget(q, params.Encode()); err != nil {
		return err
	}
	return s.runStatement(q, ingest.Source{Reader: strings.NewReader(text), Size: int64(len(text)), Arrived: q.arrived})
}

// readForm reads the fields up to the first file, or else the whole body.
func readForm(text io.Reader, contentType string) (fields url.Values, files bool, err error) {
	body := &detachableReader{src: text}
	_, attributes, _ := mime.ParseMediaType(contentType) // without a boundary, NextPart fails
	form, room := multipart.NewReader(body, attributes["boundary"]), int64(maxFields)
	for fields = (url.Values{}); ; {
		part, err := form.NextPart()
		if err == io.EOF { //nolint:errorlint // a wrapped EOF is a form that was cut off
			_, err = io.Copy(io.Discard, body)
			return fields, false, err
		}
		if err == nil && part.FileName() != "" {
			return fields, true, nil
		}
		var value []byte
		if err == nil {
			value, err = io.ReadAll(io.LimitReader(part, room+1))
		}
		if err != nil && body.err != nil {
			return nil, false, body.err
		} else if err != nil {
			return nil, false, ingest.BadArgument.Errorf("Cannot read the multipart form: %v", err)
		}
		name := part.FormName()
		if room -= int64(len(name) + len(value) + fieldCost); room < 0 {
			return nil, false, ingest.TooLarge.Errorf("The form's fields have more than %d bytes", maxFields)
		}
		if name == "query" || strings.HasPrefix(name, "param_") {
			fields.Add(name, string(value))
		}
	}
}
