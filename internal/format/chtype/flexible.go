package chtype

import (
	"regexp"
	"slices"
	"strings"
)

// This file parses the arguments of Variant, Dynamic, JSON and QBit.

// DESCRIBE spreads a named tuple over lines. A quoted name has no raw line break.
var indentation = regexp.MustCompile(`[(,]\n *`)

// OneLine spells a type from DESCRIBE as the server does everywhere else.
func OneLine(name string) string {
	if !strings.Contains(name, "\n") {
		return name
	}
	return indentation.ReplaceAllStringFunc(name, func(indent string) string {
		if indent[0] == ',' {
			return ", "
		}
		return "("
	})
}

func (t *Type) variant(args []string, depth int) error {
	if len(args) == 0 || len(args) > NullVariant {
		return errArguments
	}
	// The server numbers the alternatives by name, in whatever order they are written.
	for i, arg := range args {
		args[i] = OneLine(arg)
	}
	slices.Sort(args)
	return t.wrap(Variant, len(args), args, depth)
}

func (t *Type) dynamic(args []string) (err error) {
	t.Kind, t.Length = Dynamic, 32
	if len(args) == 0 {
		return nil
	}
	name, value, _ := strings.Cut(args[0], "=")
	if len(args) > 1 || strings.TrimSpace(name) != "max_types" {
		return errArguments
	}
	t.Length, err = number(strings.TrimSpace(value), 0, NullVariant-1)
	return err
}

var jsonParameter = regexp.MustCompile(`^\w+\s*=\s*\d+$`)

func (t *Type) json(args []string, depth int) error {
	t.Kind = JSON
	for _, arg := range args {
		if jsonParameter.MatchString(arg) {
			continue
		}
		if skipped, ok := strings.CutPrefix(arg, "SKIP "); ok {
			if strings.HasPrefix(skipped, "REGEXP '") {
				skipped = ""
			} else if strings.HasPrefix(skipped, "`") {
				skipped, _, _ = Unquote(skipped)
			}
			t.Skipped = append(t.Skipped, skipped)
			continue
		}
		path, rest, named := cutField(arg)
		if !named {
			return errArguments
		}
		typ, err := parse(rest, depth)
		if err != nil {
			return err
		}
		t.Paths = append(t.Paths, Path{path, typ})
	}
	slices.SortStableFunc(t.Paths, func(a, b Path) int { return strings.Compare(a.Name, b.Name) })
	return nil
}

func (t *Type) qbit(args []string, depth int) (err error) {
	if len(args) != 2 && len(args) != 3 {
		return errArguments
	}
	if err := t.wrap(QBit, 1, args[:1], depth); err != nil {
		return err
	}
	if elem := t.Elems[0]; elem.Kind != Float && elem.Name != "Int8" {
		*t = Type{}
		return nil
	}
	if t.Length, err = number(args[1], 1, maxFixedString); err != nil {
		return err
	}
	if t.Stride = t.Length; len(args) == 3 {
		if t.Stride, err = number(args[2], 1, t.Length); err == nil && t.Stride < t.Length && (t.Stride%8 != 0 || t.Length%t.Stride != 0) {
			err = errArguments
		}
	}
	return err
}
