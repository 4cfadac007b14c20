package listen

import (
	"bytes"
	"net/textproto"
	"net/url"
	"strconv"
	"strings"
)

// smallHead is the head of a small request, but for its headers.
type smallHead struct {
	url          url.URL
	target, host string
	// length is that of the body.
	length int
}

// parseSmall reads text if it is exactly one POST to / in the plainest HTTP/1.1, and adds its headers
// to an empty map. It judges nothing: whatever it does not take is left to net/http. It exists
// because http.ReadRequest takes longer than parsing the row.
func parseSmall(text []byte, headers map[string][]string) (h smallHead, ok bool) {
	const method, version = "POST ", " HTTP/1.1"
	head, body, ok := bytes.Cut(text, []byte("\r\n\r\n"))
	if !ok || !bytes.HasPrefix(head, []byte(method)) {
		return h, false
	}
	line, lines, _ := strings.Cut(string(head[len(method):]), "\r\n")
	h.target, ok = strings.CutSuffix(line, version)
	h.url.Path, h.url.RawQuery, _ = strings.Cut(h.target, "?")
	if !ok || h.url.Path != "/" || h.target == "/?" || !allOf(h.target, inTarget) {
		return h, false
	}

	values := make([]string, 0, strings.Count(lines, "\n")+1)
	for line := range strings.SplitSeq(lines, "\r\n") {
		name, value, found := strings.Cut(line, ":")
		if !found || name == "" || !allOf(name, inName) || !allOf(value, inValue) {
			return h, false
		}
		if name = textproto.CanonicalMIMEHeaderKey(name); headers[name] != nil {
			return h, false
		}
		values = append(values, strings.Trim(value, " "))
		headers[name], values = values[:1:1], values[1:]
		switch value = headers[name][0]; name {
		case "Host":
			h.host = value
		case "Connection":
			ok = ok && strings.EqualFold(value, "keep-alive")
		case "Transfer-Encoding", "Expect", "Pragma":
			ok = false
		}
	}
	delete(headers, "Host")
	h.length = len(body)
	length := headers["Content-Length"]
	return h, ok && h.host != "" && allOf(h.host, inHost) && length != nil && length[0] == strconv.Itoa(h.length)
}

// The places where a byte may stand, as bits.
const (
	inValue = 1 << iota
	inTarget
	inHost
	inName
)

var placesOf = func() (places [256]uint8) {
	for c := ' '; c <= '~'; c++ {
		switch {
		case '0' <= c && c <= '9', 'a' <= c|0x20 && c|0x20 <= 'z', c == '-', c == '_':
			places[c] = inValue | inTarget | inHost | inName
		case strings.ContainsRune(".:[]", c):
			places[c] = inValue | inTarget | inHost
		case c != ' ':
			places[c] = inValue | inTarget
		default:
			places[c] = inValue
		}
	}
	return places
}()

func allOf(text string, place uint8) bool {
	for i := range len(text) {
		place &= placesOf[text[i]]
	}
	return place != 0
}
