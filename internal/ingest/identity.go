package ingest

import (
	"cmp"

	"github.com/google/uuid"

	"github.com/chproxy-wal/chproxy-wal/internal/format"
)

// userName returns the value of currentUser() for a caller that was admitted as the given kind. It
// is empty, and so left to the proxy's account, where the request names nobody.
func (who *Caller) userName(admitted callerKind) string {
	switch {
	case who.producer != nil:
		return who.producer.Name
	case admitted == producer || who.claim.Token != "":
		return ""
	}
	return cmp.Or(who.claim.User, "default")
}

// queryIDFor returns the given query id, or makes one as ClickHouse would if the table needs it.
func queryIDFor(s *format.Schema, given string) string {
	if given == "" && s.UsesQueryID() {
		return uuid.NewString()
	}
	return given
}
