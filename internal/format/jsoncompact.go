package format

// readJSONCompact reads arrays, one a row.
func readJSONCompact(d *decoder) error {
	if err := d.header((*decoder).compactPrefix); err != nil {
		return err
	}
	return d.each((*decoder).compactRow)
}

func (d *decoder) compactPrefix() error {
	if err := d.skipMark(); err != nil {
		return err
	}
	return d.readHeader((*decoder).compactLine)
}

func (d *decoder) compactLine(visit func(*decoder, int, []byte) error) (int, error) {
	if err := d.expect('['); err != nil {
		return 0, err
	}
	for i := 0; ; i++ {
		d.SkipSpace()
		text, err := d.JSONString()
		if err == nil {
			err = visit(d, i, text)
		}
		if err != nil {
			return 0, err
		}
		if d.SkipSpace(); !d.Take(',') {
			return i + 1, d.expect(']')
		}
	}
}

func (d *decoder) compactRow() error {
	if c := d.SkipSpace(); c == ',' || c == ';' {
		if d.result.Rows == 0 && !d.syntax.names {
			return d.doubt("a separator before the first row:", d.ahead())
		}
		d.Pos++
		if next := d.SkipSpace(); next == ',' || next == ';' {
			return d.doubt("several separators between rows:", d.ahead())
		}
	}
	if d.done = d.AtEnd(); d.done {
		return nil
	}
	if err := d.expect('['); err != nil {
		return err
	}
	d.BeginRow()
	for i := 0; i < len(d.fields) || d.variableWidth; i++ {
		if d.SkipSpace() == ']' && d.variableWidth {
			break
		}
		if i > 0 && !d.Take(',') {
			return d.expected("',' and another field")
		}
		d.SkipSpace()
		var err error
		if i < len(d.fields) && d.fields[i] >= 0 {
			err = d.jsonCell(d.fields[i])
		} else {
			err = d.SkipJSON(0)
		}
		if err != nil {
			return err
		}
	}
	if err := d.expect(']'); err != nil {
		return err
	}
	return d.finishRow()
}
