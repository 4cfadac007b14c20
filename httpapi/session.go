package httpapi

import (
	"time"

	"github.com/chproxy-wal/chproxy-wal/segment"
)

// maxSessionIdle is the longest that ClickHouse, by default, keeps a session that is not used.
const maxSessionIdle = time.Hour

// sessionKey names the query's session. ClickHouse keeps sessions apart by user.
func (q *query) sessionKey() segment.Key { return segment.NewKey(q.who.User, q.session) }

// noteSessionState records that the query has given its session a setting or a table. From then
// on only the server knows what the session's inserts mean.
func (c *call) noteSessionState(q *query) {
	if q.session != "" {
		c.sessions.Add(q.sessionKey(), c.start)
	}
}

// hasSessionState reports whether the query must run in its session, and counts as a use of it.
func (c *call) hasSessionState(q *query) bool {
	if q.session == "" {
		return false
	}
	used, ok := c.sessions.Peek(q.sessionKey())
	if ok = ok && c.start.Sub(used) <= maxSessionIdle; ok {
		c.noteSessionState(q)
	}
	return ok
}
