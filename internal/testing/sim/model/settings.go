package model

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
)

// settings are the values that an insert runs with.
type settings map[string]string

// defaults has every setting that the model honours. It refuses any other, as a server does.
var defaults = settings{
	"async_insert":                  "1",
	"wait_for_async_insert":         "1",
	"distributed_foreground_insert": "0",
	"skip_unavailable_shards":       "0",
	"insert_shard_id":               "0",

	"insert_deduplication_token":                         "",
	"insert_deduplicate":                                 "1",
	"deduplicate_insert":                                 "enable",
	"deduplicate_insert_select":                          "enable_when_possible",
	"deduplicate_blocks_in_dependent_materialized_views": "1",

	"max_insert_block_size":                         "1048449",
	"min_insert_block_size_rows":                    "1048449",
	"max_partitions_per_insert_block":               "100",
	"max_insert_delayed_streams_for_parallel_write": "0",

	"log_queries": "1",
	"log_comment": "",
}

// profile returns the account's rows of system.settings.
func (c *Cluster) profile() (rows []clickhouse.ProfileSetting) {
	for _, name := range slices.Sorted(maps.Keys(defaults)) {
		row := clickhouse.ProfileSetting{Name: name, Value: defaults[name]}
		if i := slices.IndexFunc(c.options.Profile, func(s clickhouse.ProfileSetting) bool { return s.Name == name }); i >= 0 {
			row = c.options.Profile[i]
			row.Changed = true
		}
		if !c.options.Old || !strings.HasPrefix(name, "deduplicate_insert") {
			rows = append(rows, row)
		}
	}
	return rows
}

// apply returns the profile's settings with those of a statement.
func (c *Cluster) apply(given []clickhouse.Setting) (s settings, refusal *clickhouse.Exception) {
	s = settings{}
	profile := c.profile()
	for _, row := range profile {
		s[row.Name] = row.Value
	}
	for _, g := range given {
		i := slices.IndexFunc(profile, func(row clickhouse.ProfileSetting) bool { return row.Name == g.Name })
		switch {
		case i < 0:
			refusal = clickhouse.NewException(proto.ErrUnknownSetting, "Unknown setting "+g.Name)
		case profile[i].Fixed && g.Value != profile[i].Value, profile[i].Max != "" && number(g.Value) > number(profile[i].Max):
			refusal = clickhouse.NewException(proto.ErrSettingConstraintViolation, "Setting "+g.Name+" should not be changed")
		default:
			s[g.Name] = g.Value
		}
	}
	return s, refusal
}

func number(text string) int {
	n, _ := strconv.Atoi(text) // anything else counts as 0
	return n
}

func (s settings) isOn(name string) bool { return s[name] == "1" }

// deduplicates reports whether blocks get an id. The newer settings override the older one.
func (s settings) deduplicates(viaInput bool) bool {
	choice, isNew := s["deduplicate_insert"]
	switch {
	case !isNew:
		return s.isOn("insert_deduplicate")
	case viaInput:
		// As on 26.1 and 26.2, the worst of the versions that have this setting.
		return s["deduplicate_insert_select"] == "enable_even_for_bad_queries"
	}
	return choice == "enable" || choice == "backward_compatible_choice" && s.isOn("insert_deduplicate")
}

// blockRows is the size of a block. The server parses up to one limit, and joins such blocks until they reach the other.
func (s settings) blockRows() int {
	parsed := max(1, number(s["max_insert_block_size"]))
	return max(1, (number(s["min_insert_block_size_rows"])+parsed-1)/parsed) * parsed
}
