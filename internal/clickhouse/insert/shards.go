package insert

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"regexp"
	"slices"
	"strconv"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse/catalog"
	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

const shardSetting = "insert_shard_id"

// destination returns the table that stores the rows: the table itself, or the one on its shards.
func (r *Request) destination() catalog.Sink {
	source := r.table.Sinks[0]
	for _, sink := range r.table.Sinks {
		if s := source.Sharding; s != nil && sink.Name == s.Target && sink.Cluster == s.Cluster {
			return sink
		}
	}
	return source
}

// spread is the table's, unless these rows leave a column of its key to the server. cells is nil
// where only the server can tell which they leave.
func (r *Request) spread(layout []chtype.Column, cells []cellUse) catalog.Spread {
	spread := r.table.Spread
	for _, column := range r.table.VolatileKey {
		use := cellUse{marked: true, valued: cells == nil && column.Insertable()}
		if at := slices.IndexFunc(layout, func(c chtype.Column) bool { return c.Name == column.Name }); at >= 0 && cells != nil {
			use = cells[at]
		}
		switch {
		case !use.marked:
		case !use.valued && catalog.IsRandom(column.Expression) && len(r.table.Sharding.Shards) > 0:
			spread = max(spread, catalog.Random)
		default:
			spread = catalog.Unrepeatable
		}
	}
	return spread
}

var subquery = regexp.MustCompile(`(?i)\(\s*(SELECT|WITH)\s`)

// hasVolatileValue reports whether Values data may give other rows each time that it is parsed.
func hasVolatileValue(values []byte) bool {
	return catalog.IsVolatile(string(values)) || subquery.Match(values)
}

// volatileSearch is hasVolatileValue for data that is written to it bit by bit.
type volatileSearch struct {
	found bool
	// tail is the end of the earlier data, since a function's name may lie across two writes.
	tail []byte
}

func (s *volatileSearch) Write(p []byte) (int, error) {
	const longestName = 64
	if !s.found {
		s.tail = append(s.tail, p...)
		s.found = hasVolatileValue(s.tail)
		s.tail = append(s.tail[:0], s.tail[max(0, len(s.tail)-longestName):]...)
	}
	return len(p), nil
}

// spreadOfVerbatim is for data that the server parses, and that may draw values anew each time.
func (r *Request) spreadOfVerbatim(volatile bool) catalog.Spread {
	spread := r.spread(nil, nil)
	if s := r.table.Sharding; volatile && spread == catalog.Repeatable && (s == nil || len(s.Shards) != 1) {
		return catalog.Unrepeatable
	}
	return spread
}

// chooseShards decides which shards the INSERT reaches, and whether it may have a token. If its
// rows can go through input() with a filter, and must, it returns the filter.
func (r *Request) chooseShards(spread catalog.Spread, canFilter bool) (filter string) {
	var weights []int
	for _, sink := range r.table.Sinks {
		if sink.Sharding == nil {
			continue
		}
		r.ManyShards = true
		for _, shard := range sink.Sharding.Shards {
			weights = append(weights, shard.Weight)
		}
	}
	if !r.ManyShards {
		return ""
	}
	// Under other weights a shard would get other rows, so they need another token.
	r.variant = fmt.Appendf(r.variant, "shards %v", weights)
	s := r.table.Sharding
	only, _ := strconv.Atoi(r.effective(shardSetting))
	switch {
	case spread == catalog.Unrepeatable || r.table.Server.Forbids("distributed_foreground_insert", "1") && spread == catalog.Random:
		r.Deduplicated = false
	case only != 0 || s == nil:
	case len(weights) == 1:
		only = 1
	case spread == catalog.Random && s.Key == "" && !isOn(r.effective("insert_distributed_one_random_shard")):
		// The server refuses this, as it would without us.
	case spread == catalog.Random:
		if only = pickShard(cmp.Or(r.token, r.Piece.Name()), weights); r.table.Server.Forbids(shardSetting, strconv.Itoa(only)) {
			only, r.Deduplicated = 0, false
		} else {
			r.pins[shardSetting] = strconv.Itoa(only)
		}
	case canFilter && len(weights) > 1 && r.sendsShardByShard():
		filter = r.nextShard(weights)
		only = r.Shard
	}
	if only != 0 && r.Shard == 0 {
		r.variant = fmt.Appendf(r.variant, "only %d", only)
	}

	for _, sink := range r.table.Sinks {
		if s := sink.Sharding; s != nil && len(s.Missing) > 0 && (only == 0 || slices.Contains(s.Missing, only)) {
			r.obstruct(Blocked, proto.ErrAllConnectionTriesFailed, fmt.Sprintf("the shards %v of %s are down, or lack the table %s", s.Missing, sink.Name, s.Target))
		}
	}
	if r.table.Sinks[0].Sharding == s && 0 < only && only <= len(weights) {
		shard := s.Shards[only-1]
		r.ManyShards = shard.Replicas > 1 && !shard.InternalReplication
	}
	return filter
}

// pickShard gives a piece the same shard every time, and shards their share by weight.
func pickShard(piece string, weights []int) int {
	slot := int(crc32.ChecksumIEEE([]byte(piece))>>1) % max(1, sum(weights))
	for i, weight := range weights {
		if slot -= weight; slot < 0 {
			return i + 1
		}
	}
	return 1
}

func sum(numbers []int) (total int) {
	for _, n := range numbers {
		total += n
	}
	return total
}

// sendsShardByShard reports whether each shard should get an INSERT of its own. Where the shards
// have no window, one INSERT for all would store the healthy shards' rows again whenever one refuses.
func (r *Request) sendsShardByShard() bool {
	s, destination := r.table.Sharding, r.destination()
	if r.table.Sinks[0].Sharding != s || s.Key == "" {
		return false
	}
	for _, column := range r.table.Columns {
		if !column.Insertable() && slices.Contains(catalog.Names(s.Key), column.Name) {
			// input() does not have it.
			return false
		}
	}
	if r.options.Earlier != "" {
		return ShardOf(r.options.Earlier) > 0
	}
	return destination.Engine != "" && !destination.PassesOn() && destination.Window == 0 && !destination.WindowUnread
}

// nextShard sets Shard and MoreShards, and returns the filter for that shard's rows. The server
// still routes them by its key; the filter only repeats its rule, which takes a key of up to 32
// bits as a UInt32.
func (r *Request) nextShard(weights []int) (filter string) {
	r.Shard = 1
	if earlier := parseDigest(r.options.Earlier); earlier.shard > 0 {
		r.Shard = earlier.shard
		if r.options.EarlierDone {
			r.Shard++
		}
	}
	r.Shard = min(r.Shard, len(weights))
	r.MoreShards = r.Shard < len(weights)
	return fmt.Sprintf("if(position(toTypeName(%[1]s), '64') > 0, toUInt64(%[1]s), toUInt32(%[1]s)) %% %d BETWEEN %d AND %d",
		r.table.Sharding.Key, max(1, sum(weights)), sum(weights[:r.Shard-1]), sum(weights[:r.Shard])-1)
}
