package clickhouse

import (
	"encoding/hex"
	"fmt"
	"regexp"
	"strings"
	"unicode/utf8"
)

// A literal in a type or a DEFAULT may hold bytes that are not UTF-8, such as an Enum's name in
// Latin-1. JSON would lose them, in a reply and on our disk. So they are kept as \xNN, which means
// the same in SQL, and which the server itself never writes.

// escapeBytes rewrites JSON so that its strings decode with \xNN for each such byte.
func escapeBytes(json []byte) []byte {
	if utf8.Valid(json) {
		return json
	}
	var escaped []byte
	for len(json) > 0 {
		r, size := utf8.DecodeRune(json)
		if r == utf8.RuneError && size == 1 {
			escaped = fmt.Appendf(escaped, `\\x%02X`, json[0])
		} else {
			escaped = append(escaped, json[:size]...)
		}
		json = json[size:]
	}
	return escaped
}

var escapedByte = regexp.MustCompile(`\\\\|\\x[0-9A-F]{2}`)

// RestoreBytes spells a type just as the server does, for where it compares the text.
func RestoreBytes(name string) string {
	return escapedByte.ReplaceAllStringFunc(name, func(escape string) string {
		digits, isByte := strings.CutPrefix(escape, `\x`)
		if !isByte {
			return escape
		}
		raw, _ := hex.DecodeString(digits) // the pattern has checked them
		return string(raw)
	})
}
