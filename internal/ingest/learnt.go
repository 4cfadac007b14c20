package ingest

import (
	"cmp"
	"context"
	"maps"

	"github.com/chproxy-wal/chproxy-wal/internal/format/result"
	"github.com/chproxy-wal/chproxy-wal/internal/format/statement"
)

// Learn gets ready for an outage, until ctx ends: see package learn. It needs Options.Answers.
func (c *Core) Learn(ctx context.Context) { c.learner.Run(ctx) }

// LearntAnswer answers a Metadata query without the server, and gives the format that its text
// names. settings are all that the request has. The answer is nil if it is not known, and for any
// caller but the account, since what another may see has not been asked.
func (c *Core) LearntAnswer(who *Caller, text []byte, parameters statement.Parameters, settings map[string]string) (_ *result.Table, format string) {
	who, err := c.current(who)
	inquiry, ok := statement.ParseInquiry(text, parameters)
	if err != nil || !ok || who.kind != account {
		return nil, ""
	}
	settings = maps.Clone(settings)
	maps.DeleteFunc(settings, func(name, _ string) bool { return urlOnly.MatchString(name) || name == TokenSetting })
	return c.learner.Answer(inquiry, cmp.Or(who.claim.Database, who.ImpliedDatabase()), settings), inquiry.Format
}
