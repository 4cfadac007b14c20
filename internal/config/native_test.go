package config

import (
	"fmt"
	"testing"
)

func TestNativeAddressesFollowTheURLWhereTheyAreSilent(t *testing.T) {
	for _, c := range []struct{ url, given, want string }{
		{"http://a:8123,https://b/path", "", "[tcp://a:9000 tls://b:9440]"},
		{"http://a", "b:9001, [::1]:9002,c", "[tcp://b:9001 tcp://[::1]:9002 tcp://c:9000]"},
		{"https://a", "b:9001,c,tcp://d", "[tls://b:9001 tls://c:9440 tcp://d:9000]"},
		{"http://a", "TLS://b/", "[tls://b:9440]"},
		{"http://a", "http://b:8123", "[]"},
		{"http://a", "tcp://user:secret@b", "[]"},
		{"http://a", "b:9000,", "[]"},
		{"http://a", "b:port", "[]"},
	} {
		got, err := ClickHouse{URL: c.url, NativeAddress: c.given}.NativeAddresses()
		if fmt.Sprint(got) != c.want || (err != nil) != (c.want == "[]") {
			t.Errorf("%q beside %q gives %v, %v; want %s", c.given, c.url, got, err, c.want)
		}
	}
}
