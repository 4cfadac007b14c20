package format

import (
	"slices"
	"strings"

	"github.com/chproxy-wal/chproxy-wal/internal/format/chtype"
)

// CanCopy reports whether CopyBlock can find the end of a column of this type.
func CanCopy(typeName string) bool {
	t, err := chtype.Parse(typeName)
	return err == nil && newNativeColumn(t) != nil && hasKnownSize(t)
}

func hasKnownSize(t *chtype.Type) bool {
	if t.Kind == chtype.Other {
		return new(blockWalker).plain(t, 0) == nil
	}
	return !slices.ContainsFunc(t.Elems, func(elem *chtype.Type) bool { return !hasKnownSize(elem) })
}

// stateOf returns a function that passes one value of an AggregateFunction, or nil. Each function
// lays its state out in its own way, and with no length; these are the common ones.
func (w *blockWalker) stateOf(t *chtype.Type) func() error {
	function, args := t.Aggregate()
	if name, conditional := strings.CutSuffix(function, "If"); conditional && len(args) > 0 && args[len(args)-1].Kind != chtype.Nullable {
		function, args = name, args[:len(args)-1]
	}
	if function == "count" {
		return w.skipNumber
	}
	if len(args) == 0 {
		return nil
	}
	if len(args) > 1 || args[0].Kind != chtype.Nullable {
		return w.plainState(function, args)
	}
	// These say first whether they have met a value that is not NULL.
	state := w.plainState(function, args[0].Elems)
	if state == nil || !slices.Contains([]string{"sum", "avg", "min", "max", "any", "anyLast"}, function) {
		return nil
	}
	return w.ifFlagged(state)
}

func (w *blockWalker) plainState(function string, args []*chtype.Type) func() error {
	arg := args[0]
	isInteger := arg.Kind == chtype.Int || arg.Kind == chtype.UInt
	sumWidth := 0
	if isInteger || arg.Kind == chtype.Float {
		sumWidth = max(arg.Width, 8)
	} else if arg.Kind == chtype.Decimal {
		sumWidth = max(arg.Width, 16)
	}
	isNumeric := isInteger && arg.Width <= 8 || arg.Kind == chtype.Float && arg.Width > 2 || arg.Kind == chtype.Date || arg.Kind == chtype.DateTime
	is := func(names ...string) bool { return len(args) == 1 && slices.Contains(names, function) }
	switch {
	case function == "uniq" && !slices.ContainsFunc(args, mayBeNull):
		return inTurn(w.skipping(1), func() error { return w.skipCounted(4) })
	case (function == "argMin" || function == "argMax") && len(args) == 2:
		return inTurn(w.oneValue(arg), w.oneValue(args[1]))
	case is("sum") && sumWidth > 0:
		return w.skipping(sumWidth)
	case is("avg") && sumWidth > 0 && (arg.Width <= 8 || arg.Kind == chtype.Decimal):
		return inTurn(w.skipping(sumWidth), w.skipNumber)
	case is("groupBitOr", "groupBitAnd", "groupBitXor", "sumWithOverflow") && isInteger:
		return w.skipping(arg.Width)
	case is("min", "max", "any", "anyLast"):
		return w.oneValue(arg)
	case is("uniqExact", "groupArray", "groupUniqArray") && isNumeric:
		return func() error { return w.skipCounted(arg.Width) }
	case is("uniqExact") && (arg.Kind == chtype.String || arg.Kind == chtype.UUID):
		return func() error { return w.skipCounted(16) }
	case is("groupArray", "groupUniqArray") && arg.Kind == chtype.String:
		return func() error {
			n, err := w.binaryNumber()
			if err != nil {
				return err
			}
			return w.plain(arg, n)
		}
	case is("groupBitmap") && isInteger:
		return func() error {
			width := arg.Width
			if large, err := w.fixed(1); err != nil {
				return err
			} else if large != 0 {
				width = 1
			}
			return w.skipCounted(width)
		}
	}
	return nil
}

// oneValue returns a function that passes a value that may be missing, as min keeps it, or nil.
func (w *blockWalker) oneValue(t *chtype.Type) func() error {
	switch t.Kind {
	case chtype.String:
		return func() error {
			size, err := w.fixed(4)
			if err != nil || int32(size) < 0 {
				return err
			}
			return w.skip(size, 1)
		}
	case chtype.Int, chtype.UInt, chtype.Float, chtype.Decimal, chtype.Date, chtype.DateTime, chtype.DateTime64:
		return w.ifFlagged(w.skipping(t.Width))
	default:
		return nil
	}
}

func (w *blockWalker) skipNumber() error {
	_, err := w.binaryNumber()
	return err
}

func (w *blockWalker) skipping(size int) func() error {
	return func() error { return w.skip(1, size) }
}

func (w *blockWalker) ifFlagged(then func() error) func() error {
	return func() error {
		if flag, err := w.fixed(1); err != nil || flag == 0 {
			return err
		}
		return then()
	}
}

// inTurn returns nil if either step is.
func inTurn(first, second func() error) func() error {
	if first == nil || second == nil {
		return nil
	}
	return func() error {
		if err := first(); err != nil {
			return err
		}
		return second()
	}
}
