package catalog

import (
	"slices"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
	"github.com/chproxy-wal/chproxy-wal/segment"
)

// Sharding is where a Distributed table sends its rows.
type Sharding struct {
	Cluster string        `json:"cluster"`
	Target  segment.Table `json:"target"`
	// Key is an SQL expression, or empty.
	Key string `json:"key,omitempty"`
	// Shards is empty if our account may not read system.clusters.
	Shards []clickhouse.Shard `json:"shards,omitempty"`
	// Missing are the numbers, from 1, of the shards that take rows but are down or lack the target.
	Missing []int `json:"missing,omitempty"`
}

func (s *Sharding) noteMissing(present []clickhouse.TableInfo) {
	for i, shard := range s.Shards {
		// A cluster of one shard may be asked without a number.
		if shard.Weight > 0 && !slices.ContainsFunc(present, func(t clickhouse.TableInfo) bool { return max(t.Shard, 1) == i+1 }) {
			s.Missing = append(s.Missing, i+1)
		}
	}
}

// Spread says whether an insert's rows reach the same shards each time that it is sent. A shard
// that knows a token drops whatever comes under it, so only then may the insert have one.
type Spread uint8

// The kinds of spread.
const (
	// Repeatable is any table without shards, and one whose shards are chosen by the rows' values.
	Repeatable Spread = iota
	// Random means that the server would pick shards by chance or by the clock, so we may pick one for a whole insert.
	Random
	// Unrepeatable means that rows have their own shards, but perhaps other ones the next time.
	Unrepeatable
)

// findSpread sets Spread, Sharding and VolatileKey, and returns the cause of Unrepeatable.
func (t *Table) findSpread() (cause string) {
	sharded := slices.DeleteFunc(slices.Clone(t.Sinks), func(s Sink) bool { return s.Sharding == nil })
	for _, sink := range sharded {
		s, name := sink.Sharding, sink.Name.String()
		if len(sharded) == 1 {
			t.Sharding = s
		}
		fedTwice := slices.ContainsFunc(t.Sinks, func(other Sink) bool {
			return other.FedTwice && (other.Cluster == s.Cluster || other.Name == sink.Name)
		})
		switch {
		case sink.Cluster != "" || fedTwice:
			// The shards would get different rows under one token, and keep only the first.
			cause = "rows reach the shards of " + name + " by more than one way"
		case len(s.Shards) == 1:
		case s.Key == "":
			// It has one shard, unless a setting picks one at random.
			if len(s.Shards) > 1 && t.Spread == Repeatable {
				t.Spread = Random
			}
		case isArbitrary(s.Key) && len(sharded) == 1 && len(s.Shards) > 0:
			t.Spread = Random
		case volatile.MatchString(s.Key):
			cause = name + " is sharded by " + s.Key + ", and the proxy cannot pick a shard in its place"
		case sink.Name == t.Name && len(sharded) == 1:
			t.VolatileKey = volatileColumns(s.Key, t.Columns)
		case t.feedsVolatile(sink):
			cause = name + " is sharded by a column that the server computes anew for a retry"
		}
	}
	if t.Spread == Random && t.Sharding == nil {
		cause = "rows reach several Distributed tables, and one of them has no sharding key"
	}
	if cause != "" {
		t.Spread = Unrepeatable
	}
	return cause
}

// isArbitrary reports whether a sharding key leaves a row's shard to chance or to the clock. A key
// that is looked up is not: the row has its own shard, even if that can change.
func isArbitrary(key string) bool {
	return volatile.MatchString(lookup.ReplaceAllString(key, "("))
}

// feedsVolatile reports whether the key of a Distributed table behind a view can get another value each time.
func (t *Table) feedsVolatile(sink Sink) bool {
	key := Names(sink.Sharding.Key)
	inKey := func(name string) bool { return slices.Contains(key, name) }
	computed := func(c chtype.Column) bool { return !isFilledByUs(c) }
	return len(sink.Volatile) > 0 || slices.ContainsFunc(volatileColumns(sink.Sharding.Key, t.Columns), computed) ||
		slices.ContainsFunc(t.Sinks, func(s Sink) bool { return slices.ContainsFunc(s.Volatile, inKey) })
}
