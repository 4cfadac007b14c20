package model

import (
	"cmp"
	"context"
	"encoding/binary"
	"regexp"
	"slices"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/clickhouse"
)

// This file reads the statements in which callers' bodies are parsed by format().

const (
	literal    = `'((?:[^'\\]|\\.)*)'`
	formatCall = `FROM format\('(\w+)', (?:concat\()?chproxy_wal_structure_(\d+)(?:, '[^']*'\))?, ` + literal
)

var (
	structurePattern = regexp.MustCompile(literal + ` AS chproxy_wal_structure_\d+`)
	bodyPattern      = regexp.MustCompile(`(\d+) AS chproxy_wal_place, \S+ AS chproxy_wal_row ` + formatCall)
	rowPlacePattern  = regexp.MustCompile(`\(rowNumberInAllBlocks\(\) \+ 1\) \* (\d+) \+ (\d+) AS chproxy_wal_place`)
	keptPattern      = regexp.MustCompile(`SELECT ([^(]+) FROM \(\(SELECT `)
	inputPattern     = regexp.MustCompile(`input\(` + literal)
	countPattern     = regexp.MustCompile(`SELECT (\d+) AS body ` + formatCall)
)

// parseBody takes what formatCall has matched in the statement.
func parseBody(statement string, call []string) []Row {
	var columns []string
	for declaration := range strings.SplitSeq(structurePattern.FindAllStringSubmatch(statement, -1)[number(call[1])][1], ", ") {
		if !strings.Contains(declaration, " ALIAS ") {
			columns = append(columns, names(declaration)[0])
		}
	}
	return parse(call[0], columns, []byte(strings.ReplaceAll(call[2], `\n`, "\n")))
}

// decodeMerged returns the rows of a UNION of bodies and input(), in the order that it asks for.
func decodeMerged(in clickhouse.Insert, data []byte) (rows []Row) {
	type placed struct {
		place int
		row   Row
	}
	var all []placed
	bodies := bodyPattern.FindAllStringSubmatch(in.Select, -1)
	if len(bodies) != strings.Count(in.Select, "format(") {
		panic("the model cannot run " + in.Select)
	}
	for _, match := range bodies {
		for _, row := range parseBody(in.Select, match[2:]) {
			all = append(all, placed{number(match[1]), row})
		}
	}
	if match := inputPattern.FindStringSubmatch(in.Select); match != nil {
		terms := rowPlacePattern.FindStringSubmatch(in.Select)
		for i, row := range parse(in.Format, names(match[1]), data) {
			all = append(all, placed{(i+1)*number(terms[1]) + number(terms[2]), row})
		}
	}
	slices.SortStableFunc(all, func(a, b placed) int { return cmp.Compare(a.place, b.place) })
	kept := names(keptPattern.FindStringSubmatch(in.Select)[1])
	for _, p := range all {
		rows = append(rows, project(p.row, kept, in.Columns))
	}
	return rows
}

// Count answers the query that counts the rows of bodies.
func (c *client) Count(ctx context.Context, query clickhouse.Query) (reply []byte, err error) {
	for _, match := range countPattern.FindAllStringSubmatch(query.SQL, -1) {
		reply = binary.LittleEndian.AppendUint64(reply, uint64(number(match[1])))
		reply = binary.LittleEndian.AppendUint64(reply, uint64(len(parseBody(query.SQL, match[2:]))))
	}
	if reply == nil {
		panic("the model cannot run " + query.SQL)
	}
	if err := c.query(ctx, func(*node) error { return nil }); err != nil {
		return nil, err
	}
	return reply, nil
}
