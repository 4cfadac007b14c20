package format

import (
	"strings"
)

// readJSONEachRow reads objects, one a row, which may be wrapped in one array.
func readJSONEachRow(d *decoder) error {
	d.follower = d.follower[:0]
	for range len(d.cells) + 1 {
		d.follower = append(d.follower, d.order[0])
	}
	for i, cell := range d.order[1:] {
		d.follower[d.order[i]] = cell
	}
	if err := d.header((*decoder).jsonPrefix); err != nil {
		return err
	}
	return d.each((*decoder).jsonRow)
}

func (d *decoder) jsonPrefix() error {
	d.TakeText(byteOrderMark)
	d.SkipSpace()
	d.inArray = d.Take('[')
	return nil
}

func (d *decoder) jsonRow() error {
	c := d.SkipSpace()
	if c == ',' && d.result.Rows > 0 {
		d.Pos++
		if c = d.SkipSpace(); d.AtEnd() {
			return d.jsonSuffix()
		}
	} else if d.AtEnd() || c == ';' || c == ']' && d.inArray {
		return d.jsonSuffix()
	}
	if c != '{' {
		return d.expected("'{'")
	}
	d.BeginRow()
	given := 0
	if err := d.jsonMembers("", &given); err != nil {
		return err
	}
	return d.finishRow()
}

func (d *decoder) jsonSuffix() error {
	d.done = true
	if d.inArray {
		if err := d.expect(']'); err != nil {
			return err
		}
	}
	d.SkipSpace()
	d.Take(';')
	if d.SkipSpace(); !d.AtEnd() {
		return d.expected("the end of the data")
	}
	return nil
}

// jsonMembers reads an object whose keys, after prefix, name columns. given counts the row's cells.
func (d *decoder) jsonMembers(prefix string, given *int) error {
	d.Pos++
	if d.SkipSpace() == '}' {
		d.Pos++
		return nil
	}
	for previous := len(d.cells); ; {
		if prefix == "" {
			var closed bool
			if previous, closed = d.plainMembers(previous, given); closed {
				return nil
			}
			d.SkipSpace()
		}
		cell, err := d.jsonMember(prefix, d.follower[previous], given)
		if err != nil {
			return err
		}
		if cell >= 0 {
			d.follower[previous], previous = cell, cell
			*given++
		}
		switch d.SkipSpace() {
		case ',':
			d.Pos++
			d.SkipSpace()
		case '}':
			d.Pos++
			return nil
		default:
			if d.current = cell; d.AtEnd() {
				return endsInRow.reword(d.expected("',' or '}'"))
			}
			return d.expected("',' or '}'")
		}
	}
}

// jsonMember reads a key and its value, and returns the cell that it filled or unknownCell.
func (d *decoder) jsonMember(prefix string, likely int, given *int) (int, error) {
	if key := d.keys[likely].text; key != "" && prefix == "" && !d.Has(likely) && d.TakeText(key) {
		d.SkipSpace()
		return likely, d.jsonCell(likely)
	}
	if d.AtEnd() {
		return unknownCell, endsInRow.reword(d.expected("a key"))
	} else if d.Peek() != '"' {
		return unknownCell, d.expected("a key in double quotes")
	}
	name, err := d.JSONKey()
	if err != nil {
		return unknownCell, err
	}
	if prefix != "" {
		d.name = append(append(d.name[:0], prefix...), name[:min(len(name), d.longestName+1)]...)
		name = d.name
	}
	cell := d.find(name)
	if d.importNested && *given < len(d.order) {
		if inner, ok := d.structures[string(name)]; ok && cell == unknownCell && prefix == "" {
			if d.Peek() != '{' {
				return unknownCell, d.expected("'{'")
			}
			return unknownCell, d.jsonMembers(inner, given)
		}
		var room [128]byte
		if _, ok := d.prefixes[string(appendLower(room[:0], name[:min(len(name), d.longestName)]))]; ok {
			return unknownCell, d.doubt("a nested object named", name)
		}
	}
	switch {
	case cell < 0:
		err = d.skipName(name, cell)
	case !d.Has(cell):
		return cell, d.jsonCell(cell)
	case *given < len(d.order) || !d.skipUnknown || !d.stopsWhenFull:
		// Once it has every column the server stops looking keys up, and so misses a duplicate.
		err = d.refuse(duplicateField, "the row already has", name)
	}
	if err != nil {
		return unknownCell, err
	}
	return unknownCell, d.SkipJSON(0)
}

// indexStructures notes the keys that input_format_import_nested_json gives a meaning to.
func (p *Plan) indexStructures() {
	p.structures, p.prefixes = map[string]string{}, map[string]struct{}{}
	for name := range p.exact {
		if structure, member, _ := strings.Cut(name, "."); structure != "" && member != "" {
			p.structures[structure] = structure + "."
		}
		for i := range len(name) {
			if name[i] == '.' {
				p.prefixes[string(appendLower(nil, []byte(name[:i])))] = struct{}{}
			}
		}
	}
}
