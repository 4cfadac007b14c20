package format

import (
	"errors"
	"slices"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// rank orders the alternatives of a Variant as the server tries them on a text, highest first:
// by depth of nesting, then by family, then by the number of Nullable and LowCardinality.
type rank struct{ depth, family, wrappers int }

func (a rank) compare(b rank) int {
	return slices.Compare([]int{a.depth, a.family, a.wrappers}, []int{b.depth, b.family, b.wrappers})
}

// familyRanks lists families from the lowest rank, which is 1. Those that it lacks have 0. A width
// of 0 stands for any.
var familyRanks = []struct {
	kind  chtype.Kind
	width int
}{
	{chtype.String, 0}, {chtype.FixedString, 0}, {chtype.DateTime64, 0}, {chtype.DateTime, 0}, {chtype.Date32, 0}, {chtype.Date, 0},
	{chtype.Float, 8}, {chtype.Float, 4}, {chtype.Decimal, 32}, {chtype.Decimal, 16}, {chtype.Decimal, 8}, {chtype.Decimal, 4},
	{chtype.UInt, 32}, {chtype.Int, 32}, {chtype.UInt, 16}, {chtype.Int, 16}, {chtype.UInt, 8}, {chtype.Int, 8},
	{chtype.UInt, 4}, {chtype.Int, 4}, {chtype.UInt, 2}, {chtype.Int, 2}, {chtype.UInt, 1}, {chtype.Int, 1},
	{chtype.IPv6, 0}, {chtype.IPv4, 0}, {chtype.UUID, 0}, {chtype.Enum, 2}, {chtype.Enum, 1},
	{chtype.Other, 0}, {chtype.Map, 0}, {chtype.Tuple, 0}, {chtype.Array, 0},
}

// rankOf ranks t, which lies as deep and in as many wrappers as around says.
func rankOf(t *chtype.Type, around rank) rank {
	own, kind := around, t.Kind
	if kind == chtype.Bool {
		kind = chtype.IPv6 // just above Int8
	}
	for i, f := range familyRanks {
		if f.kind == kind && (f.width == 0 || f.width == t.Width) {
			own.family = i + 1
		}
	}
	switch kind {
	case chtype.Nullable, chtype.LowCardinality:
		around.wrappers++
	case chtype.Array, chtype.Map, chtype.Tuple:
		around.depth++
	case chtype.QBit:
		return own
	default:
	}
	for _, elem := range t.Elems {
		inner := rankOf(elem, around)
		own.depth, own.wrappers = max(own.depth, inner.depth), max(own.wrappers, inner.wrappers)
		if kind == chtype.Variant {
			own.family = max(own.family, inner.family)
		} else {
			own.family += inner.family
		}
	}
	return own
}

// Alternative is one of a Variant's types.
type Alternative struct {
	*Encoder
	// Number is the byte that stands before its values.
	Number byte

	rank rank
}

func (e *Encoder) rankAlternatives() {
	for i, elem := range e.Elems {
		e.Alternatives = append(e.Alternatives, Alternative{elem, byte(i), rankOf(e.Type.Elems[i], rank{})})
	}
	slices.SortStableFunc(e.Alternatives, func(a, b Alternative) int { return b.rank.compare(a.rank) })
}

// variant reads a Variant as the first of its types that takes the text.
func (d *decoder) variant(how spelling, e *Encoder) error {
	text, err := d.cutValue(how)
	if err != nil {
		return err
	}
	if text == nil {
		d.Out = append(d.Out, chtype.NullVariant)
		return nil
	}
	for i, a := range e.Alternatives {
		start := len(d.Out)
		d.Out = append(d.Out, a.Number)
		if taken, err := d.attempt(how, a.Encoder, text); err != nil {
			return err
		} else if !taken {
			d.Out = d.Out[:start]
			continue
		}
		// Among equals the server's order is left to its sorting routine.
		for _, rival := range e.Alternatives[i+1:] {
			if rival.rank != a.rank {
				break
			}
			if taken, err := d.attempt(how, rival.Encoder, text); err != nil {
				return err
			} else if taken {
				return d.doubt("a value that fits two types of "+e.Name+":", text)
			}
		}
		return nil
	}
	return d.refuse(noAlternative, "none of the types takes", text)
}

// attempt appends text as a value of e's type, if the server would. If not, Out is as it was.
func (d *decoder) attempt(how spelling, e *Encoder, text []byte) (taken bool, err error) {
	// These shapes are sure, and common enough to be spared the making of an error.
	if isList := len(text) > 0 && text[0] == '['; how != inCSV && e.Kind == chtype.Array && !isList || isList && e.isNumber() {
		return false, nil
	}
	start, was := d.Mark(), d.attempting
	d.attempting = true
	whole, err := d.within(text, func() error { return d.read(how, e) })
	d.attempting = was
	if err == nil && whole {
		return true, nil
	}
	d.Undo(start)
	if _, refused := errors.AsType[*Error](err); refused && (how != inCSV || e.Kind != chtype.Tuple) {
		return false, nil
	}
	if err == nil || errors.As(err, new(*Error)) {
		err = d.doubt("a value that starts like a "+e.Name+":", text)
	}
	return false, err
}

// asAttempted returns the outcome that a text has in a Variant, where the server uses other
// parsers: they check integers for overflow, and know only two words for a Bool.
func (d *decoder) asAttempted(e *Encoder, text []byte, outcome Outcome) Outcome {
	isInteger := e.Kind == chtype.Int || e.Kind == chtype.UInt
	switch {
	case outcome == Lossy && isInteger && e.Width <= 8 && isPlainInteger(text):
		return Invalid
	case e.Kind == chtype.Decimal && outcome != Invalid && (len(text) == 0 || len(text) < len(d.In) || e.Width > 8):
		return Unsure // it gives up on some wide ones, and on most that a quote or a bracket follows
	case outcome == Lossy, outcome == TooLarge && e.Kind != chtype.FixedString:
		return Unsure
	case e.Kind == chtype.Bool && outcome == Exact && !isBoolWord(text):
		return max(Invalid, unsureIf(d.anyBoolWord || len(text) > 3))
	case e.isNumber() && outcome != Unsure && len(text) > 0 && !isPlainNumber(text) && !isLetter(text[0]) && text[0] != '"' && text[0] != '\'':
		if _, parsed := SplitNumber(text); parsed != Invalid {
			return Unsure
		}
	}
	return outcome
}

// binaryVariant copies a Variant in RowBinary.
func (d *decoder) binaryVariant(e *Encoder) error {
	if d.AtEnd() {
		return d.binaryShort(readAfterEnd)
	}
	number := d.In[d.Pos]
	d.Pos++
	switch d.Out = append(d.Out, number); {
	case number == chtype.NullVariant:
		return nil
	case int(number) >= len(e.Elems):
		return badDiscriminator.because("the value names a type that the Variant does not have")
	}
	return d.rowBinaryValue(e.Elems[number])
}
