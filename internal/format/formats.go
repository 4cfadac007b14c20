package format

import "strings"

// family is a set of formats that share settings.
type family uint8

const (
	familyJSON family = 1 << iota
	familyCSV
	familyTSV
	familyValues
	familyRowBinary
	familyNative
	familyLines

	familyText = familyJSON | familyCSV | familyTSV | familyValues
	familyAll  = familyText | familyRowBinary | familyNative | familyLines
)

// syntax is one input format.
type syntax struct {
	family family
	// read consumes a whole body. A format of rows hands a step to decoder.each; one of blocks
	// moves the window itself with decoder.more and calls decoder.spill between rows.
	read func(*decoder) error
	// check, if set, sees whether the format can serve a plan.
	check func(*Plan) error
	// names and types say which header rows the body starts with.
	names, types bool
	// raw marks TabSeparated without escapes, defaults RowBinary with a marker before each cell.
	raw, defaults bool
}

// syntaxes holds the formats that are transcoded, by lower-case name.
var syntaxes = func() map[string]syntax {
	all := map[string]syntax{}
	add := func(s syntax, names ...string) {
		for _, name := range names {
			all[strings.ToLower(name)] = s
		}
	}
	withHeaders := func(s syntax, names ...string) {
		for _, name := range names {
			s.names, s.types = false, false
			add(s, name)
			s.names = true
			add(s, name+"WithNames")
			s.types = true
			add(s, name+"WithNamesAndTypes")
		}
	}
	add(syntax{family: familyJSON, read: readJSONEachRow}, "JSONEachRow", "JSONLines", "NDJSON", "JSONL")
	withHeaders(syntax{family: familyJSON, read: readJSONCompact}, "JSONCompactEachRow")
	withHeaders(syntax{family: familyCSV, read: readCSV}, "CSV")
	withHeaders(syntax{family: familyTSV, read: readTSV}, "TabSeparated", "TSV")
	withHeaders(syntax{family: familyTSV, read: readTSV, raw: true}, "TabSeparatedRaw", "TSVRaw", "Raw")
	add(syntax{family: familyJSON, read: readWholeObjects, check: oneColumn(needsOneValue, takesText)}, "JSONAsString")
	add(syntax{family: familyJSON, read: readWholeObjects, check: oneColumn(needsOneValue, takesObjects)}, "JSONAsObject")
	add(syntax{family: familyLines, read: readLines, check: oneColumn(needsOneString, takesLines)}, "LineAsString")
	add(syntax{family: familyTSV, read: readTSKV, check: checkTSKV}, "TSKV")
	add(syntax{family: familyValues, read: readValues}, "Values")
	withHeaders(syntax{family: familyRowBinary, read: readRowBinary}, "RowBinary")
	add(syntax{family: familyRowBinary, read: readRowBinary, defaults: true}, "RowBinaryWithDefaults")
	add(syntax{family: familyRowBinary, read: readRowBinary, names: true, types: true, defaults: true}, "RowBinaryWithNamesAndTypesAndDefaults")
	add(syntax{family: familyNative, read: readNative}, "Native")
	return all
}()
