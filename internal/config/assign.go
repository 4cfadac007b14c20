package config

import (
	"encoding"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// assign stores a decoded value in the field that key names. The TOML library could fill the
// struct itself, but variables and flags need the same rules, and its errors name Go fields.
func assign(field reflect.Value, key string, value any) error {
	switch field.Kind() {
	case reflect.Struct, reflect.Map:
		entries, ok := value.(map[string]any)
		if !ok {
			return fmt.Errorf("%s: want a table of keys", key)
		}
		for _, name := range slices.Sorted(maps.Keys(entries)) {
			if err := assignEntry(field, strings.TrimPrefix(key+"."+name, "."), name, entries[name]); err != nil {
				return err
			}
		}
	case reflect.Slice:
		items, ok := value.([]any)
		if !ok && field.Type().Elem().Kind() == reflect.Struct {
			return fmt.Errorf("%s: start each entry with [[%s]]", key, key)
		} else if !ok {
			return fmt.Errorf(`%s: want a list such as ["a", "b"]`, key)
		}
		field.Set(reflect.MakeSlice(field.Type(), len(items), len(items)))
		for i, item := range items {
			if err := assign(field.Index(i), fmt.Sprintf("%s[%d]", key, i+1), item); err != nil {
				return err
			}
		}
	default:
		if err := assignScalar(field, value); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
	}
	return nil
}

func assignEntry(parent reflect.Value, key, name string, value any) error {
	if parent.Kind() == reflect.Struct {
		field, ok := fieldByKey(parent, name)
		if !ok {
			return unknownKey(parent, key)
		}
		return assign(field, key, value)
	}
	if parent.IsNil() {
		parent.Set(reflect.MakeMap(parent.Type()))
	}
	entry := reflect.New(parent.Type().Elem()).Elem()
	if err := assign(entry, key, value); err != nil {
		return err
	}
	parent.SetMapIndex(reflect.ValueOf(name), entry)
	return nil
}

func assignScalar(field reflect.Value, value any) error {
	if _, quoted := value.(string); !quoted && field.Type() == reflect.TypeFor[Secret]() {
		return errors.New("want a string in quotes") // 0x10 or 1_000 would not survive as a number
	}
	var text string
	switch value.(type) {
	case string, int64, float64, bool:
		text = fmt.Sprint(value)
	default:
		return errors.New("want a single string, number or boolean")
	}
	if parsed, ok := field.Addr().Interface().(encoding.TextUnmarshaler); ok {
		if err := parsed.UnmarshalText([]byte(text)); err != nil {
			return fmt.Errorf("%w, not %q", err, text)
		}
		return nil
	}
	switch field.Kind() {
	case reflect.Bool:
		on, err := strconv.ParseBool(text)
		if err != nil {
			return fmt.Errorf("want true or false, not %q", text)
		}
		field.SetBool(on)
	case reflect.Int:
		n, err := strconv.ParseInt(text, 10, 32)
		if err != nil {
			return fmt.Errorf("want a whole number below 2^31, not %q", text)
		}
		field.SetInt(n)
	default:
		field.SetString(text)
	}
	return nil
}

func fieldByKey(section reflect.Value, key string) (reflect.Value, bool) {
	if i := slices.Index(keysOf(section), key); i >= 0 {
		return section.Field(i), true
	}
	return reflect.Value{}, false
}

func keysOf(section reflect.Value) []string {
	var keys []string
	for field := range section.Type().Fields() {
		if field.IsExported() { // the others come last
			keys = append(keys, field.Tag.Get("toml"))
		}
	}
	return keys
}

func unknownKey(section reflect.Value, key string) error {
	return fmt.Errorf("unknown key %q; the keys there are %s", key, strings.Join(keysOf(section), ", "))
}
