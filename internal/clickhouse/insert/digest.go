package insert

import (
	"strconv"
	"strings"
)

// digest is the end of a token. It is stored with a send, so it also carries the choices that a
// retry must make again after a restart. Its text is <hash>[g][s<shard>][x<flags>].
type digest struct {
	hash    string
	gradual bool
	shard   int
	flags   string
}

func (d digest) String() string {
	text := d.hash
	if d.gradual {
		text += "g"
	}
	if d.shard > 0 {
		text += "s" + strconv.Itoa(d.shard)
	}
	if d.flags != "" {
		text += "x" + d.flags
	}
	return text
}

func parseDigest(text string) (d digest) {
	text, d.flags, _ = strings.Cut(text, "x")
	text, shard, _ := strings.Cut(text, "s")
	d.shard, _ = strconv.Atoi(shard) // 0 if there is none
	d.hash, d.gradual = strings.CutSuffix(text, "g")
	return d
}

// SameRows reports whether two digests of a piece differ at most in how the rows are encoded.
func SameRows(a, b string) bool {
	first, second := parseDigest(a), parseDigest(b)
	first.flags = second.flags
	return first == second
}

// ShardOf returns Request.Shard of the request that had the digest.
func ShardOf(digest string) int { return parseDigest(digest).shard }
