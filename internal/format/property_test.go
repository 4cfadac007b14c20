package format

import (
	"flag"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/chproxy-wal/chproxy-wal/internal/testing/chtest"
)

var (
	textSeed   = flag.Uint64("text.seed", 1, "seed of the random text inserts")
	textTables = flag.Int("text.tables", 25, "how many random tables each test makes")
	logWording = flag.Bool("text.wording", false, "log the refusals whose code or phrase is not the server's")
	logUnsure  = flag.Bool("text.unsure", false, "log what is left to the server")
)

func TestRandomRowsLeaveTheServersRows(t *testing.T) {
	t.Parallel()
	c := newCourt(t, chtest.Shared(t))
	d := &dice{Rand: rand.New(rand.NewPCG(*textSeed, 1))}
	for range *textTables {
		types, definition := d.table(8)
		inserts := make([]insert, 10)
		for i := range inserts {
			inserts[i] = d.insert(types, 6)
		}
		c.try(definition, inserts...)
	}
	c.require(0.95, 0)
}

func TestOddAndDamagedRowsGetTheServersVerdict(t *testing.T) {
	t.Parallel()
	c := newCourt(t, chtest.Shared(t))
	d := &dice{Rand: rand.New(rand.NewPCG(*textSeed, 2))}
	for range *textTables {
		types, definition := d.table(3)
		inserts := make([]insert, 30)
		for i := range inserts {
			d.odd = !d.oneIn(4)
			if inserts[i] = d.insert(types, 2); !d.odd || d.oneIn(3) {
				inserts[i].body = d.damage(inserts[i].body)
			}
		}
		c.try(definition, inserts...)
	}
	c.require(0.8, 0.7)
	if c.worded < c.refused*85/100 {
		t.Error("want 85% of the refusals to have the server's code and phrase")
	}
}

func TestRandomRowsOfTheNewerTypesLeaveTheServersRows(t *testing.T) {
	t.Parallel()
	c := newCourt(t, chtest.Shared(t))
	d := &dice{Rand: rand.New(rand.NewPCG(*textSeed, 4)), newer: true}
	for range *textTables {
		types, definition := d.table(2)
		inserts := make([]insert, 16)
		for i := range inserts {
			d.odd = i%2 == 1
			if inserts[i] = d.insert(types, 2); i%8 == 0 {
				inserts[i].body = d.damage(inserts[i].body)
			}
		}
		c.try(definition, inserts...)
	}
	c.require(0.7, 0.2)
}

func TestOlderDefaultsKeepTheFastPath(t *testing.T) {
	t.Parallel()
	for _, release := range []string{"25.3", "24.8", "23.8"} {
		c := newCourt(t, chtest.Shared(t))
		c.pretend(release)
		d := &dice{Rand: rand.New(rand.NewPCG(*textSeed, 5))}
		for n := range *textTables / 3 {
			d.newer = n%4 == 3
			types, definition := d.table(3)
			inserts := make([]insert, 10)
			for i := range inserts {
				d.odd = i%3 == 2
				inserts[i] = d.insert(types, 2)
			}
			c.try(definition, inserts...)
		}
		c.require(0.85, 0)
	}
}

// unimplementedSettings matter only to some columns or some data.
var unimplementedSettings = strings.Fields(`input_format_allow_errors_num=5 input_format_ipv4_default_on_conversion_error=1
	input_format_ipv6_default_on_conversion_error=1 cast_ipv4_ipv6_default_on_conversion_error=1 input_format_json_throw_on_bad_escape_sequence=0
	input_format_csv_use_default_on_bad_values=1 date_time_overflow_behavior=throw date_time_overflow_behavior=saturate
	input_format_force_null_for_omitted_fields=1 input_format_values_interpret_expressions=0 input_format_values_accurate_types_of_literals=0
	input_format_values_deduce_templates_of_expressions=0 input_format_json_empty_as_default=1 format_csv_allow_double_quotes=0
	input_format_csv_trim_whitespaces=0 input_format_csv_allow_whitespace_or_tab_as_delimiter=1 input_format_csv_allow_cr_end_of_line=1
	bool_true_representation=a input_format_json_named_tuples_as_objects=0 input_format_json_ignore_unknown_keys_in_named_tuple=0
	input_format_json_defaults_for_missing_elements_in_named_tuple=0 input_format_json_map_as_array_of_tuples=1
	input_format_csv_deserialize_separate_columns_into_tuple=0 input_format_csv_arrays_as_nested_csv=1 input_format_csv_enum_as_number=1
	input_format_csv_missing_nullable_as_empty_string=1 input_format_tsv_enum_as_number=1 input_format_try_infer_integers=0
	input_format_try_infer_dates=0 input_format_json_ignore_unnecessary_fields=0 insert_allow_materialized_columns=0
	session_timezone=Asia/Tokyo session_timezone=America/Los_Angeles allow_special_bool_values_inside_variant=1`)

func TestASettingMattersOnlyWhereItBears(t *testing.T) {
	t.Parallel()
	c := newCourt(t, chtest.Shared(t))
	d := &dice{Rand: rand.New(rand.NewPCG(*textSeed, 6))}
	for n := range *textTables {
		d.newer = n%4 == 3
		types, definition := d.table(3)
		inserts := make([]insert, 12)
		for i := range inserts {
			d.odd = i%2 == 1
			if inserts[i] = d.insert(types, 2); i%6 == 0 {
				inserts[i].body = d.damage(inserts[i].body)
			}
			for range 3 {
				name, value, _ := strings.Cut(d.pick(unimplementedSettings...), "=")
				inserts[i].settings[name] = value
			}
		}
		c.try(definition, inserts...)
	}
	c.require(0.65, 0.2)
}
