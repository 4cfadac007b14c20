package format

// checkTSKV drops the settings of TabSeparated that TSKV does not heed.
func checkTSKV(p *Plan) error {
	if p.emptyAsDefault = false; p.crlf {
		return unsureOfSetting("input_format_tsv_crlf_end_of_line")
	}
	return nil
}

// readTSKV reads lines of name=value with tabs between them.
func readTSKV(d *decoder) error {
	d.TakeText(byteOrderMark)
	return d.each((*decoder).tskvRow)
}

func (d *decoder) tskvRow() error {
	if d.done = d.AtEnd(); d.done {
		return nil
	}
	d.BeginRow()
	for more := !d.Take('\n'); more; more = !d.Take('\n') {
		if err := d.tskvField(); err != nil {
			return err
		}
		switch {
		case d.AtEnd():
			return d.refuse(endsInRow, "the last line has no line break:", nil)
		case d.Peek() == '\n':
		case !d.Take('\t'):
			return d.refuse(garbageAfterField, "found", d.ahead())
		case d.Peek() == '\n':
			return d.refuse(fieldWithoutValue, "the line ends in a tab", nil)
		}
	}
	return d.finishRow()
}

func (d *decoder) tskvField() error {
	start := d.Pos
	d.Pos = indexAny(d.In, start, '\t', '\n', '=')
	name := d.In[start:d.Pos]
	switch cell, known := d.exact[string(name)]; {
	case d.AtEnd():
		return d.refuse(endsInRow, "the data ends in the name", name)
	case indexAny(name, 0, '\\', '\\', '\\') < len(name):
		return d.doubt("an escape in the name", name)
	case !d.Take('='):
		if string(name) != "tskv" {
			return d.refuse(fieldWithoutValue, "the field is", name)
		}
		return nil
	case known && d.Has(cell):
		return d.refuse(duplicateField, "the row already has", name)
	case known:
		return garbageAfterField.enclose(d.tsvCell(cell, false))
	}
	if err := d.skipName(name, unknownCell); err != nil {
		return err
	}
	_, err := d.tsvString()
	return err
}
