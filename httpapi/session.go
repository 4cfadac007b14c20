package httpapi

import (
	"time"

	"github.com/chproxy-wal/chproxy-wal/segment"
)

// maxSessionIdle is the longest that ClickHouse, by default, keeps a session that is not used.
const maxSessionIdle = time.Hour

// sessionKey names the query's session. ClickHouse keeps sessions apart by user.
func (q *query) sessionKey() segment.Key {
	return segment.NewKey(q.target.caller.Credentials().User, q.labels.session)
}

// noteSessionState records that the query has given its session a setting or a table. From then
// on only the server knows what the session's inserts mean.
func (s *Server) noteSessionState(q *query) {
	if q.labels.session != "" {
		s.sessions.Add(q.sessionKey(), q.arrived)
	}
}

// hasSessionState reports whether the query must run in its session, and counts as a use of it.
func (s *Server) hasSessionState(q *query) bool {
	if q.labels.session == "" {
		return false
	}
	used, ok := s.sessions.Peek(q.sessionKey())
	if ok = ok && q.arrived.Sub(used) <= maxSessionIdle; ok {
		s.noteSessionState(q)
	}
	return ok
}
