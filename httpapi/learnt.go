package httpapi

import (
	"cmp"
	"net/url"
	"strconv"

	"github.com/chproxy-wal/chproxy-wal/internal/ingest"
	"github.com/chproxy-wal/chproxy-wal/internal/ingest/answers"
)

// learntAnswer puts together the reply to a query whose whole body is held, from what was learnt
// ahead of an outage.
func (s *Server) learntAnswer(q *query, params url.Values, held []byte) (answers.Answer, bool) {
	settings := map[string]string{}
	for name, values := range params {
		settings[name] = values[len(values)-1]
	}
	table, format := s.core.LearntAnswer(q.target.caller, append([]byte(q.target.prefix), held...), q.target.parameters.lookUp, settings)
	revision, err := strconv.Atoi(cmp.Or(params.Get("client_protocol_version"), "0"))
	if table == nil || err != nil {
		return answers.Answer{}, false
	}
	format = cmp.Or(format, header(q.r, "X-Clickhouse-Format"), params.Get("default_format"), "TabSeparated")
	body, contentType := table.Write(format, revision)
	if len(body) > 0 && ingest.IsOn(params.Get("compress")) {
		body = asBlock(body)
	}
	return answers.Answer{Header: map[string]string{"Content-Type": contentType, "X-Clickhouse-Format": format}, Body: body}, contentType != ""
}
