package config

import (
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

const exampleFile = "../../config.example.toml"

// allKeys lists "section.key" in the order of the code.
func allKeys() (keys []string) {
	root := reflect.ValueOf(Config{})
	for i, name := range keysOf(root) {
		section := root.Field(i)
		if section.Kind() == reflect.Slice {
			section = reflect.Zero(section.Type().Elem())
		}
		for _, key := range keysOf(section) {
			keys = append(keys, name+"."+key)
		}
	}
	return keys
}

func read(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(name)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestTheExampleHoldsEveryKeyAtItsDefault(t *testing.T) {
	if got := mustLoad(t, Flags{File: exampleFile}); !reflect.DeepEqual(got, Default()) {
		t.Errorf("the example gives %+v", got)
	}
	values, err := readTOML(exampleFile)
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range allKeys() {
		section, key, _ := strings.Cut(name, ".")
		if _, ok := values.get(section, key); !ok && section != "tables" && section != "producers" {
			t.Errorf("the example lacks %s", name)
		}
	}
	uncommented := regexp.MustCompile(`(?m)^# (\[\[|\w+ = )`).ReplaceAllString(read(t, exampleFile), "$1")
	if c := mustLoad(t, Flags{File: file(t, uncommented)}); len(c.Tables) != 1 || len(c.Producers) != 1 {
		t.Errorf("the commented entries give %+v and %+v", c.Tables, c.Producers)
	}
}

func TestTheReferenceHoldsEveryKeyAndItsDefault(t *testing.T) {
	heading, row := regexp.MustCompile("^## `(\\[+(\\w+)]+)`"), regexp.MustCompile("^\\| `(\\w+)` \\| `?([^`|]*)`? ?\\|")
	var keys []string
	var section, defaults string
	var isList bool
	for line := range strings.Lines(read(t, "../../docs/configuration.md")) {
		if m := heading.FindStringSubmatch(line); m != nil {
			section, isList = m[2], strings.HasPrefix(m[1], "[[")
		} else if m := row.FindStringSubmatch(line); m != nil {
			keys = append(keys, section+"."+m[1])
			if !isList {
				defaults += section + "." + m[1] + " = " + m[2] + "\n"
			}
		}
	}
	if !slices.Equal(keys, allKeys()) {
		t.Errorf("the page has %v\nthe code has %v", keys, allKeys())
	}
	if got := mustLoad(t, Flags{File: file(t, defaults)}); !reflect.DeepEqual(got, Default()) {
		t.Errorf("the page's defaults give %+v", got)
	}
}
