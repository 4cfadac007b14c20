package statement

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
)

func TestOnlyPlainValuesAreHarmless(t *testing.T) {
	for want, texts := range map[bool][]string{
		true: {
			"", "(1, 'a'), (-2.5e-3, NULL);", `('it''s \' (SELECT 1) \x41 \\', 0xFF, 1_000, x'41')`, "([1, 2], {'k': (true, DEFAULT)})",
			"(toDateTime('2024-01-01 00:00:00', 'UTC'), NOW() - INTERVAL 1 DAY)", "(CAST('1' AS Nullable(UInt8)), '2'::Int64, 6/2)",
			"({id:UInt32}, { s : Array(String) })", "(1), /* second row */ (2) -- done\r\n", "(concat('é', 'b') || 'c')",
		},
		false: {
			"((SELECT 1))", "(1 IN t)", "(1 in(t))", "(in(1, t))", "(1in t)", "(1.in t)", "(dictGet('d', 'a', 1))", "(file('x'))",
			"(`file`('x'))", `("file"('x'))`, "(“file”('x'))", "(currentUser())", "(getSetting('a'))", "(@@version)", "(sleep(3))",
			"({t:Identifier})", "({f:Identifier}('x'))", "({file('x'):1})", "({a::file})", "(x(1))", "(x /* c */ (1))", "(1_e(1))",
			"($$'$$, file('x'), '')", "(1 /* ' */, file('x') /* ' */)", "(1 -- '\n, file('x') -- '\n)", "(1 # '\n, file('x') # '\n)",
			"(1 /* /* */ ' */, file('x'), ')", "(1 -- a\rfile\n)", `('\x'', file(1), ')`, "('open", "(1\u00a0IN t)", "(1\x00)",
			"(1); DROP TABLE t", "(now" + strings.Repeat("w", 1000) + "())", "(" + strings.Repeat("1", 1000) + "x)",
		},
	} {
		for _, text := range texts {
			if got, err := HarmlessValues(iotest.OneByteReader(strings.NewReader(text))); got != want || err != nil {
				t.Errorf("%.60q: got %v, %v", text, got, err)
			}
		}
	}
}

func TestValuesThatCannotBeReadAreNotHarmless(t *testing.T) {
	got, err := HarmlessValues(io.MultiReader(strings.NewReader("(1)"), iotest.ErrReader(io.ErrUnexpectedEOF)))
	if got || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %v, %v", got, err)
	}
}
