package format

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// parameterOptions are those with which the server reads a parameter, whatever the settings.
var parameterOptions = options{times: basicTimes, preciseFloats: true, nullAsDefault: true, nullText: `\N`}

// mostParameterBytes bounds the work that a short body can cause by naming a long parameter often.
const mostParameterBytes = 64 << 20

// parameter reads {name:Type} in Values, and appends the request's value for it to the open cell,
// whose type is e's.
func (d *decoder) parameter(e *Encoder) error {
	start := d.Pos
	d.Pos++
	d.SkipSpace()
	name := d.identifier()
	if len(name) == 0 || isDigit(name[0]) || d.expect(':') != nil {
		return d.doubtAs(ReasonExpression, "an expression:", d.In[start:d.Pos])
	}
	from := d.Pos
	d.Pos = indexAny(d.In, from, '}', '{', '\\')
	declared := bytes.TrimSpace(d.In[from:d.Pos])
	if !d.Take('}') || d.nearEnd() {
		return d.doubtAs(ReasonExpression, "an expression:", d.In[start:d.Pos])
	}
	spelt := d.In[start:d.Pos]
	as := d.declaredType(declared, e)
	if as == nil {
		return d.doubtAs(ReasonExpression, "the parameter", spelt)
	}
	value, given := d.request.Params[string(name)]
	if !given {
		return d.refuse(unknownParameter, "the request has no param_ for", name)
	}
	if d.parameterBytes += len(value); d.parameterBytes > mostParameterBytes {
		return unsure(ReasonSize, "long parameters that are used very often")
	}
	if !d.putParameter(e, as, value) {
		return d.doubtAs(ReasonExpression, "the value of the parameter", spelt)
	}
	return nil
}

// declaredType returns the encoder of a parameter's type, or nil.
func (d *decoder) declaredType(name []byte, column *Encoder) *Encoder {
	const longest = 256 // it is parsed each time that it is met
	e := column
	if string(name) != column.Name {
		if len(name) > longest {
			return nil
		}
		t, err := chtype.Parse(string(name))
		if err != nil || !t.Known() || !isWellFormed(t) {
			return nil
		}
		e = newEncoder(t, d.schema.zoneName)
	}
	if !e.known || e.kinds&(flexibleKinds|kindsOf(chtype.QBit, chtype.Time, chtype.Time64)) != 0 {
		return nil
	}
	return e
}

// putParameter reads a value as a field of TabSeparated of the declared type, and casts it to e's.
func (d *decoder) putParameter(e, declared *Encoder, value string) (ok bool) {
	if d.name, ok = Grow(&d.memory, d.name[:0], len(value)); !ok {
		return false
	}
	text := append(d.name, value...)
	if declared.Kind == chtype.Nullable && value == `\N` {
		d.Out = append(d.Out, 1)
		return e.Kind == chtype.Nullable
	}
	if e.Kind == chtype.Nullable {
		d.Out, e = append(d.Out, 0), e.Elems[0]
	}
	if declared.Kind == chtype.Nullable {
		declared = declared.Elems[0]
	}

	plan, lossy, start := d.Plan, d.result.Lossy, len(d.Out)
	d.Plan, d.result.Lossy = plan.forParameters, false
	whole, err := d.within(text, func() error { return d.tsvValue(declared) })
	ok = whole && err == nil && !d.result.Lossy
	d.Plan, d.result.Lossy = plan, lossy
	if !ok || sameValues(declared, e) {
		return ok
	}
	return d.setAside(start) && d.castParameter(e, declared, d.spare)
}

// sameValues reports whether a cast from one type to the other leaves the bytes as they are.
func sameValues(a, b *Encoder) bool {
	return a.Kind == b.Kind && a.Width == b.Width && a.Scale == b.Scale && a.Precision == b.Precision &&
		slices.Equal(a.Members, b.Members) && slices.Equal(a.Fields, b.Fields) && slices.EqualFunc(a.Elems, b.Elems, sameValues)
}

// castParameter appends a value of the declared type as one of e's, if it stays the same.
func (d *decoder) castParameter(e, declared *Encoder, value []byte) bool {
	outcome := Unsure
	switch {
	case declared.Kind == chtype.String:
		_, n := binary.Uvarint(value)
		if d.Room(e.Width) {
			d.Out, outcome = e.castString(d.Out, value[n:], &d.options)
		}
	case (declared.Kind == chtype.Int || declared.Kind == chtype.UInt) && declared.Width <= 8:
		unused := 64 - 8*declared.Width
		v := int64(binary.LittleEndian.Uint64(appendZeros(value, 8)))
		if declared.Kind == chtype.Int {
			v = v << unused >> unused
		} else if v < 0 {
			return false
		}
		if e.Kind == chtype.Float && e.Width == 8 && max(v, -v) < 1<<53 && v != math.MinInt64 {
			d.Out, outcome = appendFloatValue(d.Out, float64(v), false, 8), Exact
		} else if e.isNumber() || e.Kind == chtype.String {
			d.Out, outcome = e.castInteger(d.Out, v)
		}
	}
	return outcome == Exact
}
