package main

import (
	"bufio"
	"strings"
	"testing"
)

func TestOnlyWholeCleanRepliesCountAsAcks(t *testing.T) {
	for name, c := range map[string]struct {
		reply       string
		ok, closing bool
	}{
		"empty":     {"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", true, false},
		"chunked":   {"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nConnection: Close\r\n\r\n2\r\nOk\r\n0\r\n\r\n", true, true},
		"refused":   {"HTTP/1.1 503 Busy\r\ncontent-length: 4\r\n\r\nfull", false, false},
		"exception": {"HTTP/1.1 200 OK\r\nX-ClickHouse-Exception-Code: 209\r\nContent-Length: 0\r\n\r\n", false, false},
	} {
		twice := bufio.NewReader(strings.NewReader(c.reply + c.reply))
		for range 2 {
			if ok, closing, err := readReply(twice); ok != c.ok || closing != c.closing || err != nil {
				t.Errorf("%s: got ok %t, closing %t, %v", name, ok, closing, err)
			}
		}
		for end := range len(c.reply) {
			if _, _, err := readReply(bufio.NewReader(strings.NewReader(c.reply[:end]))); err == nil {
				t.Errorf("%s: its first %d bytes passed for a reply", name, end)
			}
		}
	}
}
