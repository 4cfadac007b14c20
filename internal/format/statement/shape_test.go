package statement

import "testing"

var shapeTypes = []string{"UInt64", "LowCardinality(String)", "DateTime"}

func TestValuesOfOneShapeDifferOnlyInHarmlessLiterals(t *testing.T) {
	for data, want := range map[string]string{
		`(12, 'it\'s ),(', toDateTime(5) + 1)`:            `0, '', toDateTime(0) + 0)`,
		"(1 + 1.5, upper('a'), '2024-01-01'), (2,'',7)\n": `0 + 0.0, upper(''), '2024-01-01')0,'',7)`,
		"(9223372036854775807 - 1, 5, length([1, 2]))":    "9223372036854775807 - 0, 5, length([0, 0]))",
		// These could run into the next body, end it, or see its rows.
		"": "", "(1, 'a', 2": "", "(1, 'a, 2)": "", "(1, 'a', 2),": "", "(1, 'a', 2);": "", "(1, 'a', 2) -- c": "", "(1, 'a', /* c */ 2)": "",
		",(1, 'a', 2)": "", "(1, 'a', [2))": "", "(1, 'a', 2, 3)": "", `(1, '\x''', 2)`: "", "(rowNumberInAllBlocks(), 'a', 2)": "",
	} {
		if got, _ := ValuesShape([]byte(data), shapeTypes); got != want {
			t.Errorf("%s has the shape %q, want %q", data, got, want)
		}
	}
}

func FuzzValuesShape(f *testing.F) {
	f.Add("(1 + 1, upper('a'), now()), (2, 'b', 3)")
	f.Fuzz(func(t *testing.T, data string) {
		shape, rows := ValuesShape([]byte(data), shapeTypes)
		if shape == "" || len(data) > longestShaped/2-1 {
			return
		}
		if twice, both := ValuesShape([]byte(data+","+data), shapeTypes); twice != shape+shape || both != 2*rows || rows == 0 {
			t.Fatalf("%d rows of %q, but joined %d of %q", rows, shape, both, twice)
		}
	})
}
