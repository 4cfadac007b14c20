package answers

import (
	"regexp"
	"strings"
)

// MaxStatement is the length of the longest statement whose answer is kept.
const MaxStatement = 64 << 10

// token matches, in this order, what an outline drops, a string, a quoted name or a name
// parameter, a word or number, and any other character.
var token = regexp.MustCompile(`(?s)(\s+|--[^\n]*|/\*.*?\*/)|('(?:[^'\\]|\\.|'')*')|` +
	"(`(?:[^`\\\\]|\\\\.|``)*`" + `|"(?:[^"\\]|\\.|"")*"|\{\s*\w+\s*:\s*Identifier\s*\})|\w+|.`)

const (
	table = `\w+(?: \. \w+)?`
	end   = `(?: settings \w+ = \w+(?: , \w+ = \w+)*)?(?: format \w+)?(?: ;)?$`
	// constant is a value that is the same tomorrow: now() and file() are not among them.
	constant = `(?:\d+|(?:version|revision|timezone|servertimezone|displayname|hostname|currentuser|currentdatabase) \( \)|getsetting \( ' \))`
	item     = `(?:` + constant + `|to\w+ \( ` + constant + ` \))(?: as \w+)?`
	names    = `(?:\*|\w+(?: as \w+)?(?: , \w+(?: as \w+)?)*)`
)

var (
	questions = regexp.MustCompile(`^(?:` +
		`(?:desc|describe|exists)(?: table)? ` + table +
		`|select ` + item + `(?: , ` + item + `)*(?: limit \d+)?` +
		`|select 1 from ` + table + ` limit 1` +
		`|select ` + names + ` from ` + table + ` (?:where 1 = 0|limit 0)` +
		`)` + end)
	// A filter on these tables may say anything but what reaches into another table.
	catalogue = regexp.MustCompile(`^select ` + names + ` from system \. (?:settings|columns)(?: |$)`)
	reaching  = regexp.MustCompile(` (?:select|join|union|intersect|except|into)\b| in \w| \w+ \(`)
	grouping  = regexp.MustCompile(` (?:where|and|or|not|in) \(`)

	creation = regexp.MustCompile(`^create (?:database|table|view|materialized view) if not exists `)
	engine   = regexp.MustCompile(` engine (?:= )?(\w+)`)
	// Other engines, and table functions, take passwords as arguments.
	plainEngine = regexp.MustCompile(`^(?:\w*mergetree|atomic|replicated|distributed|null|memory|log|tinylog)$`)
	outside     = regexp.MustCompile(` (?:from|join) \w+ \(|^create table if not exists ` + table + ` (?:.* \) )?as | disk \(| populate | (?:en|de)crypt`)
)

// Worth reports whether the answer to a statement should be kept: it is a client's handshake, a
// question about a table's structure, or a CREATE ... IF NOT EXISTS, which does nothing the
// second time. It goes by shape, since clients' texts change between versions.
func Worth(statement string) bool {
	if len(statement) > MaxStatement {
		return false
	}
	text := outline(statement)
	switch {
	case catalogue.MatchString(text):
		return !reaching.MatchString(grouping.ReplaceAllString(text, " , ("))
	case creation.MatchString(text):
		for _, match := range engine.FindAllStringSubmatch(text, -1) {
			if !plainEngine.MatchString(match[1]) {
				return false
			}
		}
		return !outside.MatchString(text)
	}
	return questions.MatchString(text)
}

// outline returns the statement's tokens in lower case with a space between them, each string as
// a lone quote, and each quoted name as a plain one.
func outline(statement string) string {
	var tokens []string
	for _, match := range token.FindAllStringSubmatch(statement, -1) {
		switch {
		case match[1] != "":
		case match[2] != "":
			tokens = append(tokens, "'")
		case match[3] != "":
			tokens = append(tokens, "name")
		default:
			tokens = append(tokens, strings.ToLower(match[0]))
		}
	}
	return strings.Join(tokens, " ")
}
