package format

import "github.com/chproxy-wal/chproxy-wal/internal/format/chtype"

// appendTime reads a Time or a Time64: [-]h:mm:ss with up to three digits of hours, and for a
// Time64 a fraction. The server also takes minutes or seconds alone; those are Unsure.
func (e *Encoder) appendTime(dst, text []byte) ([]byte, Outcome) {
	c := cursor(text)
	negative := c.take('-')
	var hours, minutes, seconds, nanos int
	if !c.number(&hours, 1, 3) || !c.take(':') || !c.number(&minutes, 2, 2) || !c.take(':') || !c.number(&seconds, 2, 2) {
		if len(text) > 0 && isLetter(text[0]) {
			return dst, Invalid
		}
		return dst, Unsure
	}
	if c.take('.') {
		if e.Kind == chtype.Time {
			return dst, Invalid
		}
		if n := c.fraction(&nanos); n == 0 || n > 9 {
			return dst, Unsure
		}
	}
	if len(c) > 0 || minutes > 59 || seconds > 59 {
		return dst, Unsure
	}
	tick := powersOfTen[9-e.Scale]
	ticks := int64(hours*3600+minutes*60+seconds)*powersOfTen[e.Scale] + int64(nanos)/tick
	if negative {
		ticks = -ticks
	}
	return appendFixed(dst, uint64(ticks), e.Width), lossyIf(int64(nanos)%tick != 0)
}

// appendTimeTicks reads a bare integer: seconds for a Time, ticks for a Time64.
func (e *Encoder) appendTimeTicks(dst, word []byte) ([]byte, Outcome) {
	if !isPlainInteger(word) {
		return dst, Unsure
	}
	out, outcome := appendInteger(dst, word, e.Width, true)
	return out, unsureIf(outcome != Exact)
}

func (e *Encoder) isTime() bool { return e.Kind == chtype.Time || e.Kind == chtype.Time64 }
