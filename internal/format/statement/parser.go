package statement

import (
	"bytes"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// parser holds the phrases that statements share. Its methods report whether the phrase was
// there; only keyword and sign leave the position alone when it was not.
type parser struct {
	lexer
	parameters Parameters
	ahead      token
	peeked     bool
	// probesRows marks the one Metadata query whose answer shows whether a table has rows.
	probesRows bool
	// lastTable is what table last read.
	lastTable Name
}

func (p *parser) peek() token {
	if !p.peeked {
		p.ahead, p.peeked = p.next(), true
	}
	return p.ahead
}

func (p *parser) take() token {
	t := p.peek()
	p.peeked = false
	return t
}

func (t token) is(word string) bool {
	return t.kind == tokenWord && len(t.text) == len(word) && bytes.EqualFold(t.text, []byte(word))
}

func (p *parser) keyword(word string) bool {
	p.peeked = !p.peek().is(word)
	return !p.peeked
}

func (p *parser) sign(c byte) bool {
	t := p.peek()
	p.peeked = t.kind != tokenSign || t.text[0] != c
	return !p.peeked
}

// name reads a bare or quoted identifier.
func (p *parser) name() (string, bool) {
	switch t := p.take(); t.kind {
	case tokenWord:
		return string(t.text), true
	case tokenQuotedName:
		name, _, ok := chtype.Unquote(string(t.text))
		return name, ok && name != ""
	default:
		return "", false
	}
}

// parameter reads {name:Type} after its opening brace and looks up the value.
func (p *parser) parameter() (value string, typ token, ok bool) {
	name := p.take()
	if name.kind != tokenWord || !p.sign(':') {
		return "", typ, false
	}
	if typ = p.take(); typ.kind != tokenWord || !p.sign('}') || p.parameters == nil {
		return "", typ, false
	}
	value, ok = p.parameters(string(name.text))
	return value, typ, ok
}

func (p *parser) nameOrParameter() (string, bool) {
	if !p.sign('{') {
		return p.name()
	}
	value, typ, ok := p.parameter()
	return value, ok && value != "" && string(typ.text) == "Identifier"
}

func (p *parser) table() (database, table string, ok bool) {
	if table, ok = p.nameOrParameter(); ok && p.sign('.') {
		database = table
		table, ok = p.nameOrParameter()
	}
	p.lastTable = Name{Database: database, Table: table}
	return database, table, ok
}

// settings reads the list after SETTINGS.
func (p *parser) settings() (map[string]string, bool) {
	settings := map[string]string{}
	for {
		name, ok := p.name()
		value := "1"
		if ok && p.sign('=') {
			value, ok = p.settingValue()
		}
		// The server files param_ names as query parameters, which they would not be in a URL.
		if !ok || strings.HasPrefix(name, "param_") {
			return nil, false
		}
		settings[name] = value
		if !p.sign(',') {
			return settings, true
		}
	}
}

// maxSettingParameter keeps a short text, which names one long parameter for each of many settings,
// from standing for gigabytes.
const maxSettingParameter = 256

// settingValue takes only spellings that mean the same when sent as text.
func (p *parser) settingValue() (string, bool) {
	switch {
	case p.peek().kind == tokenString:
		value, _, ok := chtype.Unquote(string(p.take().text))
		return value, ok
	case p.keyword("TRUE"):
		return "1", true
	case p.keyword("FALSE"):
		return "0", true
	case p.sign('{'):
		value, typ, ok := p.parameter()
		if string(typ.text) == "String" {
			return value, ok && len(value) <= maxSettingParameter && !strings.ContainsAny(value, "\\\t\n")
		}
		return value, ok && (string(typ.text) == "UInt64" && len(value) < 20 && isDecimal(value) || value == "0" || value == "1")
	case p.sign('-'):
		value := string(p.take().text)
		return "-" + value, isDecimal(value)
	default:
		p.sign('+')
		value := string(p.take().text)
		whole, fraction, dotted := strings.Cut(value, ".")
		return value, isDecimal(whole) && (!dotted || isDecimal(fraction))
	}
}

func isDecimal(s string) bool {
	return s != "" && strings.Trim(s, "0123456789") == ""
}
